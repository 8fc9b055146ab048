#include "core/partial.h"

#include <optional>
#include <set>

#include "core/cluster.pb.h"
#include "core/container.h"
#include "core/message.h"
#include "core/roster.h"
#include "core/team.h"
#include "core/text.h"

namespace aggrex {
namespace {

constexpr ContainerKind kPartial{"PART", "partial", 1};
// A block's sum is far smaller; this keeps a damaged table from costing memory.
constexpr size_t kMaxSumBytes = size_t{64} << 20;

StatusOr<Round::Part> Open(const RoundFile& file, size_t blocks, ByteSourcePtr partial) {
  AGGREX_ASSIGN(ContainerReader reader, ContainerReader::Open(kPartial, std::move(partial)));
  stored::Partial header;
  if (!header.ParseFromString(reader.header())) return BadInput("its header is malformed");
  if (header.round_id() != file.id) {
    return BadInput("it was made with another round file, of round ", header.round_number(),
                    "; this is round ", file.number);
  }
  if (reader.chunks() != blocks + 1) return BadInput("its blocks are not those of the round");
  Round::Part part = {.roster = std::string(reader.ChunkSize(blocks), 0)};
  AGGREX_TRY(reader.Read(blocks, std::as_writable_bytes(std::span(part.roster))));
  part.read = [reader = std::make_shared<ContainerReader>(std::move(reader))](
                  const Block& block, Arena& scratch) -> StatusOr<std::string_view> {
    const size_t size = reader->ChunkSize(block.index);
    if (size > kMaxSumBytes) return BadInput("the sum of ", block.TensorAt(0), " is too large");
    const std::span<std::byte> saved = scratch.Allocate<std::byte>(size);
    AGGREX_TRY(reader->Read(block.index, saved));
    return AsText(saved);
  };
  return part;
}

// Makes a message bad if a lower rank has one of the same client, as one round would on its own.
Status RefuseRepeats(Team& team, std::span<Round::Delivery> messages) {
  std::vector<std::string> own;
  for (const Round::Delivery& message : messages) {
    if (message.open().ok()) own.push_back(message.id);
  }
  AGGREX_ASSIGN(const auto all, team.AllGather(Pack(own)));
  std::set<std::string_view> unseen(own.begin(), own.end());
  std::set<std::string_view> repeated;
  for (int rank = 0; rank < team.rank(); ++rank) {
    for (const std::string_view id : Unpack(all[rank])) repeated.insert(unseen.extract(id));
  }
  for (Round::Delivery& message : messages) {
    if (repeated.contains(message.id) && message.open().ok())
      message.open = [] { return RepeatedClient(); };
  }
  return OkStatus();
}

}  // namespace

Status CheckFoldable(const Pipeline& pipeline) {
  if (const StageInfo* stage = pipeline.Any(&Traits::cohort)) {
    return BadUsage(stage->stage.label, " must see all clients at once, so it has no partials; ",
                    "to spread it over machines, use the mpi executor");
  }
  return CheckOneMessage(pipeline);
}

StatusOr<std::unique_ptr<Round>> StartPartial(const RoundFile& file, PipelinePtr pipeline,
                                              RoundOptions options) {
  AGGREX_TRY(CheckFoldable(*pipeline));
  options.sums_only = true;
  AGGREX_ASSIGN(auto setup, file.Join(std::move(pipeline), std::move(options)));
  setup->context.state = {};
  return std::make_unique<Round>(std::move(setup));
}

StatusOr<RoundResult> WritePartial(const RoundFile& file, Round& round,
                                   absl::FunctionRef<StatusOr<ByteSink*>()> open) {
  std::optional<ContainerWriter> writer;
  const auto restart = [&]() -> Status {
    AGGREX_ASSIGN(ByteSink * sink, open());
    writer.emplace(kPartial, *sink);
    return OkStatus();
  };
  const auto save = [&](const Block& block, std::string_view sum) {
    if (block.index == 0) AGGREX_TRY(restart());
    return writer->Add(AsBytes(sum)).status();
  };
  std::string roster;
  AGGREX_ASSIGN(RoundResult result, round.FinishSums(save, roster));
  if (const Team* team = round.setup().options.team; team && !team->leads()) return result;
  if (!writer) AGGREX_TRY(restart());  // A model without values has no blocks.
  AGGREX_TRY(writer->Add(AsBytes(roster)).status());
  stored::Partial header;
  header.set_round_id(file.id);
  header.set_round_number(file.number);
  AGGREX_TRY(writer->Finish(header.SerializeAsString()).status());
  return result;
}

StatusOr<Round::Part> OpenPartial(const RoundFile& file, const Pipeline& pipeline,
                                  const std::string& name, ByteSourcePtr partial) {
  const std::string place = absl::StrCat("partial ", Quote(name));
  StatusOr<Round::Part> part = Open(file, pipeline.blocks().size(), std::move(partial));
  AGGREX_TRY(At(part.status(), place));
  part->name = place;
  return part;
}

// Partials go first, since a repeated client can be left out only where it is a message.
Status AddMessagesAndPartials(const RoundFile& file, std::span<const NamedBytes> inputs,
                              Round& round) {
  const PipelinePtr& pipeline = round.setup().pipeline;
  std::vector<Round::Delivery> messages;
  for (const auto& [name, bytes] : inputs) {
    if (bytes.ok() && ContainerReader::Is(kPartial, **bytes)) {
      AGGREX_ASSIGN(Round::Part part, OpenPartial(file, *pipeline, name, *bytes));
      AGGREX_TRY(round.Add(std::move(part)));
    } else {
      messages.push_back(OpenMessage(file, pipeline, name, bytes));
    }
  }
  Team* const team = round.setup().options.team;
  if (team != nullptr && !pipeline->Any(&Traits::cohort))
    AGGREX_TRY(RefuseRepeats(*team, messages));
  for (Round::Delivery& message : messages) AGGREX_TRY(round.Add(std::move(message)));
  return OkStatus();
}

}  // namespace aggrex
