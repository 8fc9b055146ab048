#include "server/journal.h"

#include "core/container.h"
#include "server/journal.pb.h"

namespace aggrex::net {
namespace {

constexpr ContainerKind kJournal{"JRNL", "server journal", 1};

}  // namespace

Status Journal::Write(ByteSink& sink) const {
  stored::Journal header;
  header.set_origin(origin);
  for (const auto& [number, round] : rounds) {
    auto& entry = *header.add_rounds();
    entry.set_number(number);
    entry.set_id(round.id);
    entry.set_base(round.base);
  }
  for (const auto& [client, contribution] : contributions) {
    auto& entry = *header.add_contributions();
    entry.set_client(client);
    entry.set_round(contribution.round);
    entry.set_start_round(contribution.start_round);
    entry.set_token(contribution.token);
  }
  return ContainerWriter(kJournal, sink).Finish(header.SerializeAsString()).status();
}

StatusOr<Journal> Journal::Read(ByteSourcePtr source) {
  AGGREX_ASSIGN(const auto reader, ContainerReader::Open(kJournal, std::move(source)));
  stored::Journal header;
  if (!header.ParseFromString(reader.header())) return BadInput("its header is malformed");
  Journal journal{.origin = header.origin()};
  for (const auto& entry : header.rounds()) {
    journal.rounds[entry.number()] = {entry.id(), entry.base()};
  }
  for (const auto& entry : header.contributions()) {
    journal.contributions[entry.client()] = {entry.round(), entry.start_round(), entry.token()};
  }
  return journal;
}

}  // namespace aggrex::net
