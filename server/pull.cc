#include "server/pull.h"

#include "core/broadcast.h"
#include "core/fingerprint.h"
#include "core/split_files.h"
#include "server/models.h"

namespace aggrex::net {

StatusOr<Pulled> Pull(Registry& registry, const Remote& remote, int64_t round,
                      const std::string& output, const std::shared_ptr<Executor>& executor) {
  AGGREX_TRY(ModelWriter::CheckName(registry, output));
  Frame request;
  request.mutable_want()->set_round(round);
  // Whatever is there and cannot be read is simply replaced.
  ModelReader reader(registry);
  const CheckpointPtr held = OpenReference(reader, output).value_or(Reference()).model;
  if (const auto fingerprint = held ? Fingerprint(*held, *executor) : StatusOr<uint64_t>();
      fingerprint.ok()) {
    request.mutable_want()->set_held(*fingerprint);
  }

  Pulled pulled;
  AGGREX_TRY(remote.Call(Method::kPull, request, [&](Link& link) -> Status {
    AGGREX_ASSIGN(const Frame answer, link.Expect(Frame::kModel));
    AGGREX_ASSIGN(const RoundFile file, ReceiveRoundFile(link));
    pulled = {file.number, answer.model().form()};
    if (pulled.form == v1::Model::HELD) return OkStatus();
    Transaction files;
    AGGREX_ASSIGN(const auto writer, ModelWriter::Create(registry, output, file.output, files));
    if (pulled.form == v1::Model::DIFFERENCE) {
      AGGREX_ASSIGN(std::string message, ReceiveBytes(link, MostBytesFor(file.type)));
      AGGREX_ASSIGN(const Reception reception, Reception::Open(OwnBytes(std::move(message))));
      if (reception.type() != file.type) return BadInput("the broadcast is of another model");
      AGGREX_TRY(reception.Decode(registry, held, executor, *writer));
      AGGREX_TRY(reader.files().CheckUnchanged());
    } else {
      AGGREX_TRY(ReceiveModel(link, file.type, *writer));
    }
    AGGREX_TRY(writer->Finish());
    return files.Commit();
  }));
  return pulled;
}

StatusOr<Fetched> Fetch(const Remote& remote, int64_t round) {
  Frame request;
  request.mutable_want()->set_round(round);
  Fetched fetched;
  AGGREX_TRY(remote.Call(Method::kPull, request, [&](Link& link) -> Status {
    AGGREX_TRY(link.Expect(Frame::kModel).status());
    AGGREX_ASSIGN(fetched.round, ReceiveRoundFile(link));
    const auto model = std::make_shared<MemoryModel>(fetched.round.type);
    fetched.model = model;
    return ReceiveModel(link, fetched.round.type, *model);
  }));
  return fetched;
}

}  // namespace aggrex::net
