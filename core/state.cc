#include "core/state.h"

#include "core/container.h"
#include "core/stored.pb.h"

namespace aggrex {
namespace {

constexpr ContainerKind kStateFile{"STAT", "state file", 1};

}  // namespace

Status State::Write(ByteSink& sink) const {
  ContainerWriter writer(kStateFile, sink);
  stored::State header;
  header.set_rounds(rounds);
  AGGREX_TRY(writer.AddRecord(record, *header.mutable_record()));
  for (const std::string& stage : stages) header.add_stages(stage);
  header.set_type(type.Serialize());
  header.set_layout(layout);
  return writer.Finish(header.SerializeAsString()).status();
}

StatusOr<State> State::Read(ByteSourcePtr source) {
  AGGREX_ASSIGN(const ContainerReader reader, ContainerReader::Open(kStateFile, std::move(source)));
  stored::State header;
  if (!header.ParseFromString(reader.header()) || header.rounds() < 0 ||
      header.rounds() == INT64_MAX) {
    return BadInput("the state file's header is malformed");
  }
  State state{.rounds = header.rounds(),
              .stages = {header.stages().begin(), header.stages().end()},
              .layout = header.layout()};
  AGGREX_ASSIGN(state.record, reader.ReadRecord(header.record()));
  AGGREX_ASSIGN(state.type, ValueType::Parse(header.type()));
  return state;
}

}  // namespace aggrex
