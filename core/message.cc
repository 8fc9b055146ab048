#include "core/message.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/codec.h"
#include "core/cohort.h"
#include "core/container.h"
#include "core/message_size.h"
#include "core/text.h"
#include "xxhash.h"

namespace aggrex {
namespace {

constexpr ContainerKind kMessage{"MESG", "message", 1};
constexpr size_t kMaxIdBytes = 4096;
constexpr double kAbsent = std::numeric_limits<double>::quiet_NaN();
// Blocks that are coded side by side while those before them are written.
constexpr size_t kMessageWindow = 64;

// Binds a message to its round. The id alone would do; the rest says what is wrong.
struct Ticket {
  uint64_t id;
  int64_t number;
  uint64_t spec;
  uint64_t base;

  static Ticket Of(const RoundFile& round) {
    return {round.id, round.number, XXH3_64bits(round.spec.data(), round.spec.size()),
            round.base_fingerprint.value_or(0)};
  }

  Status Check(const Ticket& expected) const {
    if (number != expected.number) {
      return BadInput("it is ", number < expected.number ? "stale" : "early",
                      ": it was made for round ", number, ", and this is round ", expected.number);
    }
    if (spec != expected.spec) return BadInput("it was made for a round with another pipeline");
    if (base != expected.base) return BadInput("it was made for a round with another base");
    if (id != expected.id)
      return BadInput("it is stale or foreign: it was made for another round file");
    return OkStatus();
  }
};
static_assert(kMessageHeaderBytes == sizeof(Ticket) + sizeof(double) + sizeof(uint32_t));

struct Header {
  Ticket ticket{};
  double weight = kAbsent;
  std::vector<double> sides;
  std::string id;

  std::string Serialize() const {
    std::string bytes(kMessageHeaderBytes + sides.size() * sizeof(double), 0);
    auto* at = reinterpret_cast<uint8_t*>(bytes.data());
    PutNumber(at, ticket);
    PutNumber(at, weight);
    PutNumber<uint32_t>(at, sides.size());
    for (const double side : sides) PutNumber(at, side);
    return bytes + id;
  }

  static StatusOr<Header> Parse(std::string_view bytes) {
    const Status malformed = BadInput("its header is malformed");
    if (bytes.size() < kMessageHeaderBytes) return malformed;
    const auto* at = reinterpret_cast<const uint8_t*>(bytes.data());
    Header header = {TakeNumber<Ticket>(at), TakeNumber<double>(at)};
    const size_t sides = TakeNumber<uint32_t>(at);
    const size_t id_at = kMessageHeaderBytes + sides * sizeof(double);
    if (id_at >= bytes.size() || bytes.size() - id_at > kMaxIdBytes) return malformed;
    for (size_t i = 0; i < sides; ++i) header.sides.push_back(TakeNumber<double>(at));
    header.id = bytes.substr(id_at);
    return header;
  }
};

// Larger scales would let a message stand for values that no file can hold.
bool IsPlainScale(double scale) { return scale >= 0 && scale <= 1; }

Status MakeChunk(const Client& client, const Block& block, Arena& scratch, std::string& chunk) {
  const StatusOr<View> read = client.value()->Read(block, scratch);
  if (!read.ok()) client.Reject(read.status(), block.index);
  AGGREX_TRY(client.verdict());
  View view = *read;
  if (!IsPlainScale(view.scale)) {
    view = block.dtype == DType::kF64
               ? View{DType::kF64, client.ReadDoubles(block, scratch).data(), block.size}
               : View{DType::kF32, client.ReadFloats(block, scratch).data(), block.size};
  }
  if (view.bytes() > kMaxBlockBytes) {
    return Failure("a codec made ", view.bytes(), " bytes of one block, more than a message takes");
  }
  uint8_t trailer[kBlockTrailerBytes];
  uint8_t* at = trailer;
  PutNumber(at, view.dtype);
  PutNumber(at, view.scale);
  chunk.assign(view.as<char>(), view.bytes());
  chunk += AsText(std::as_bytes(std::span(trailer)));
  return client.verdict();
}

Status WriteBlocks(const Client& client, std::span<const Block> blocks, Executor& executor,
                   ContainerWriter& writer) {
  std::vector<std::string> coded, waiting;
  const auto write_waiting = [&] {
    for (const std::string& chunk : waiting) AGGREX_TRY(writer.Add(AsBytes(chunk)).status());
    return OkStatus();
  };
  for (size_t first = 0; first < blocks.size(); first += kMessageWindow) {
    coded.resize(std::min(kMessageWindow, blocks.size() - first));
    AGGREX_TRY(executor.ForEach(coded.size() + 1, [&](size_t task, Arena& scratch) {
      if (task == 0) return write_waiting();
      return MakeChunk(client, blocks[first + task - 1], scratch, coded[task - 1]);
    }));
    std::swap(coded, waiting);
  }
  return write_waiting();
}

// A message whose framing and header are sound. Its blocks are checked as they are read.
class Message final : public Value {
 public:
  Message(ContainerReader reader, std::string name)
      : reader_(std::move(reader)), name_(std::move(name)) {}

  StatusOr<View> Read(const Block& block, Arena& scratch) const override {
    const auto malformed = [&] {
      return BadInput(name_, ": the block of ", block.TensorAt(0), " is malformed");
    };
    const size_t size = reader_.ChunkSize(block.index);
    if (size < kBlockTrailerBytes || size - kBlockTrailerBytes > kMaxBlockBytes) return malformed();
    const std::span<uint8_t> chunk = scratch.Allocate<uint8_t>(size);
    AGGREX_TRY(At(reader_.Read(block.index, std::as_writable_bytes(chunk)), name_));
    const size_t bytes = size - kBlockTrailerBytes;
    const uint8_t* at = &chunk[bytes];
    const auto dtype = TakeNumber<DType>(at);
    const auto scale = TakeNumber<double>(at);
    if (dtype >= DType::kC64 || bytes % Width(dtype) != 0 || !IsPlainScale(scale))
      return malformed();
    if (dtype == DType::kBool &&
        std::ranges::any_of(chunk.first(bytes), [](int b) { return b > 1; })) {
      return malformed();
    }
    return View{dtype, chunk.data(), bytes / Width(dtype), scale};
  }

 private:
  ContainerReader reader_;
  std::string name_;
};

Status CheckHeader(const Header& header, const ContainerReader& reader, const RoundFile& round,
                   const Pipeline& pipeline) {
  AGGREX_TRY(header.ticket.Check(Ticket::Of(round)));
  if (reader.chunks() != pipeline.blocks().size() ||
      header.sides.size() != pipeline.sides().size()) {
    return BadInput("its blocks or side values are not those of the round's pipeline");
  }
  if (!std::isnan(header.weight) && !pipeline.Any(&Traits::weighted)) {
    return BadInput("it has a weight, and the round's pipeline takes none");
  }
  const bool works = pipeline.Any(&Traits::encodes) != nullptr;
  for (const Side& side : pipeline.sides()) {
    const double value = header.sides[side.slot];
    if (!std::isnan(value) && !(works && value >= side.lower && value <= side.upper)) {
      return BadInput("its side value ", side.slot, " is out of range");
    }
  }
  return OkStatus();
}

}  // namespace

Status CheckOneMessage(const Pipeline& pipeline) {
  const StageInfo* stage = pipeline.Any(&Traits::interactive);
  if (stage == nullptr) return OkStatus();
  return BadUsage(stage->stage.label, " cannot go through message files: masking needs a live ",
                  "exchange with the clients, and without masks a message would show their values");
}

StatusOr<SentMessage> WriteMessage(const RoundFile& round, const RoundSetup& setup, Input input,
                                   ByteSink& sink) {
  const Pipeline& pipeline = *setup.pipeline;
  AGGREX_TRY(CheckOneMessage(pipeline));
  if (input.id.empty() || input.id.size() > kMaxIdBytes) {
    return BadUsage("a client's id takes from 1 to ", kMaxIdBytes, " bytes");
  }
  if (input.weight && !pipeline.Any(&Traits::weighted)) {
    return BadUsage("the round's pipeline takes no weights");
  }
  AGGREX_TRY(WeighByMetadata(pipeline, {&input, 1}));
  AGGREX_TRY(CheckWeight(input.weight.value_or(1)));

  AGGREX_ASSIGN(Client client, setup.MakeClient(input));
  if (pipeline.Any(&Traits::keeps_client_state)) client.next_state = std::make_shared<Record>();
  // With nothing to code, the values travel as they are and the server enforces every stage.
  if (pipeline.Any(&Traits::encodes)) {
    AGGREX_TRY(pipeline.process().Work(setup.context, {&client, 1}));
  }
  AGGREX_TRY(client.verdict());
  ContainerWriter writer(kMessage, sink);
  AGGREX_TRY(WriteBlocks(client, pipeline.blocks(), *setup.context.executor, writer));

  Header header = {Ticket::Of(round), input.weight.value_or(kAbsent), {}, input.id};
  for (const Side& side : pipeline.sides()) {
    header.sides.push_back(client.side(side.slot).value_or(kAbsent));
  }
  AGGREX_ASSIGN(const int64_t bytes, writer.Finish(header.Serialize()));
  return SentMessage{bytes, client.next_state};
}

Round::Delivery OpenMessage(const RoundFile& round, PipelinePtr pipeline, const std::string& name,
                            StatusOr<ByteSourcePtr> message) {
  Round::Delivery delivery = {.id = name};
  const std::string place = absl::StrCat("message ", Quote(name));
  const auto open = [&]() -> Status {
    AGGREX_TRY(CheckOneMessage(*pipeline));
    AGGREX_TRY(message.status());
    AGGREX_ASSIGN(ContainerReader reader, ContainerReader::Open(kMessage, *message));
    AGGREX_ASSIGN(Header header, Header::Parse(reader.header()));
    delivery.id = header.id;
    AGGREX_TRY(CheckHeader(header, reader, round, *pipeline));
    if (!std::isnan(header.weight)) delivery.weight = header.weight;
    delivery.open = [pipeline, header, weight = delivery.weight.value_or(1),
                     value = std::make_shared<Message>(std::move(reader), place)] {
      const Client client(header.id, weight, value);
      for (const Side& side : pipeline->sides()) {
        if (!std::isnan(header.sides[side.slot])) client.Note(side, header.sides[side.slot]);
      }
      return client;
    };
    return OkStatus();
  };
  if (const Status status = open(); !status.ok()) {
    delivery.open = [cause = delivery.id == name ? status : At(status, place)] { return cause; };
  }
  return delivery;
}

}  // namespace aggrex
