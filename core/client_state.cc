#include "core/client_state.h"

#include "core/container.h"
#include "core/split.pb.h"
#include "core/text.h"

namespace aggrex {
namespace {

constexpr ContainerKind kClientState{"CLST", "client state file", 1};

}  // namespace

StatusOr<std::shared_ptr<const Record>> ReadClientState(const RoundFile& round,
                                                        const Pipeline& pipeline,
                                                        const std::string& client,
                                                        ByteSourcePtr stored) {
  if (stored == nullptr) return std::make_shared<Record>();
  AGGREX_ASSIGN(const auto reader, ContainerReader::Open(kClientState, std::move(stored)));
  stored::ClientState header;
  if (!header.ParseFromString(reader.header())) return BadInput("its header is malformed");
  if (header.client() != client) {
    return BadInput("it belongs to client ", Quote(header.client()), ", not ", Quote(client));
  }
  AGGREX_ASSIGN(const ValueType type, ValueType::Parse(header.type()));
  if (const auto difference = type.DifferenceFrom(round.type, ValueType::Floats::kSame)) {
    return BadInput("it was kept for another model: ", *difference);
  }
  if (header.layout() != pipeline.Initialize().layout) {
    return BadInput("it was kept for a pipeline with other routes or buffers");
  }
  const bool again = header.round_id() == round.id;
  AGGREX_ASSIGN(Record record, reader.ReadRecord(again ? header.before() : header.after()));
  return std::make_shared<Record>(std::move(record));
}

Status WriteClientState(const RoundFile& round, const Pipeline& pipeline, const std::string& client,
                        const Record& before, const Record& after, ByteSink& sink) {
  ContainerWriter writer(kClientState, sink);
  stored::ClientState header;
  header.set_client(client);
  header.set_type(round.type.Serialize());
  header.set_layout(pipeline.Initialize().layout);
  header.set_round_id(round.id);
  AGGREX_TRY(writer.AddRecord(before, *header.mutable_before()));
  AGGREX_TRY(writer.AddRecord(after, *header.mutable_after()));
  return writer.Finish(header.SerializeAsString()).status();
}

}  // namespace aggrex
