// Feeds the readers of messages, round files, broadcasts and client state.
//
// An input is a mode, the number of a pipeline, and then either a whole file or its parts, each
// behind a 16-bit length. Parts are framed here, since mutations would not get past the checksums.
#include <fstream>

#include "absl/log/check.h"
#include "core/broadcast.h"
#include "core/broadcast_file.h"
#include "core/client_state.h"
#include "core/codec.h"
#include "core/container.h"
#include "core/message.h"

namespace aggrex {
namespace {

enum Mode : char { kMessage, kRound, kBroadcast, kClientState, kWholeFile, kModes };

constexpr ContainerKind kMessageKind{"MESG", "", 1};
constexpr ContainerKind kRoundKind{"ROND", "", 1};
constexpr ContainerKind kStateKind{"CLST", "", 1};

constexpr const char* kSpecs[] = {
    "mean",
    "drive | mean",
    "drive(rotation=none) | sum",
    "eden(bits=0.5) | mean",
    "clip(adaptive={initial=1}) | eden(bits=7.5) | mean",
    "rotate | quantize(bits=11) | mean",
    "quantize(bits=3, range=adaptive, exact_up_to=9) | clip(norm=1) | mean",
    "discretize(step=0.001) | sum",
    "entropy(step=0.3) | mean",
    "error_feedback | top_k(fraction=0.02) | mean",
    "top_k(fraction=0.6) | rotate | entropy(step=0.01) | mean",
    "route(match=\"w\", to=\"identity | mean\") | top_k(fraction=0.3) | drive | mean",
};

std::shared_ptr<MemoryModel> ModelOf(const ValueType& type) {
  const auto model = std::make_shared<MemoryModel>(type);
  for (int tensor = 0; tensor < type.size(); ++tensor) {
    // These bytes make small, finite numbers in every dtype.
    const std::span<uint8_t> bytes(model->Tensor<uint8_t>(tensor).data(), type[tensor].bytes());
    for (size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = type[tensor].dtype == DType::kBool ? i % 2 : (0x3C + i % 5) | (i % 3 ? 0 : 0x80);
    }
  }
  return model;
}

// The first part is the header, and the others are chunks.
ByteSourcePtr Frame(const ContainerKind& kind, std::span<const std::string> parts) {
  std::string bytes;
  const auto sink = StringSink(bytes);
  ContainerWriter writer(kind, *sink);
  for (size_t i = 1; i < parts.size(); ++i) CHECK_OK(writer.Add(AsBytes(parts[i])));
  CHECK_OK(writer.Finish(parts.empty() ? "" : parts[0]));
  return OwnBytes(std::move(bytes));
}

// The inverse of Frame and Split.
std::string Unframe(const ContainerKind& kind, const std::string& file) {
  const ContainerReader reader = *ContainerReader::Open(kind, BorrowBytes(file));
  std::string joined;
  const auto add = [&](const std::string& part) {
    joined += {static_cast<char>(part.size()), static_cast<char>(part.size() >> 8)};
    joined += part;
  };
  add(reader.header());
  for (size_t i = 0; i < reader.chunks(); ++i) {
    std::string chunk(reader.ChunkSize(i), 0);
    CHECK_OK(reader.Read(i, std::as_writable_bytes(std::span(chunk))));
    add(chunk);
  }
  return joined;
}

std::vector<std::string> Split(std::string_view bytes) {
  std::vector<std::string> parts;
  while (bytes.size() >= 2) {
    const auto* at = reinterpret_cast<const uint8_t*>(bytes.data());
    const std::string& part = parts.emplace_back(bytes.substr(2, TakeNumber<uint16_t>(at)));
    bytes.remove_prefix(2 + part.size());
  }
  return parts;
}

bool IsSmall(const ValueType& type) {
  int64_t scalars = 0;
  for (const TensorType& tensor : type.tensors()) scalars += tensor.size();
  return scalars < 100'000;
}

class Readers {
 public:
  Readers() : executor_(*MakeExecutor(registry_, "sequential")) {
    const ValueType type = *ValueType::Create({{"b", DType::kBool, {2}},
                                               {"count", DType::kI32, {}},
                                               {"double", DType::kF64, {9}},
                                               {"half", DType::kBF16, {70}},
                                               {"running_var", DType::kF32, {3}},
                                               {"w", DType::kF32, {3, 200}}});
    const ValueType floats =
        *ValueType::Create({{"v", DType::kF32, {17}}, {"w", DType::kF32, {4200}}});
    for (const std::string_view spec : kSpecs) {
      const auto pipeline = Pipeline::Build(registry_, *ParseSpec(registry_, spec),
                                            spec.ends_with("sum") ? floats : type);
      CHECK_OK(pipeline);
      RoundFile round = *RoundFile::Prepare(*pipeline, (*pipeline)->Initialize(),
                                            {.deltas = true, .seed = 1, .executor = executor_});
      round.id = 1;
      cases_.push_back({std::move(round), *pipeline});
    }
  }

  void WriteSeeds(const std::string& folder) {
    for (size_t i = 0; i < cases_.size(); ++i) {
      const auto write = [&](Mode mode, const std::string& bytes, int variant = 0) {
        std::ofstream(absl::StrCat(folder, "/seed-", int{mode}, "-", i, "-", variant))
            << char{mode} << static_cast<char>(i) << bytes;
      };
      const auto& [round, pipeline] = cases_[i];
      std::string file, message, state;
      CHECK_OK(round.Write(*StringSink(file)));
      const StatusOr<SentMessage> sent = Encode(round, pipeline, nullptr, message);
      CHECK_OK(sent);
      CHECK_OK(Aggregate(round, pipeline, BorrowBytes(message)));
      write(kMessage, Unframe(kMessageKind, message));
      write(kRound, Unframe(kRoundKind, file));
      write(kBroadcast, Unframe(kRoundKind, file) + Unframe(kMessageKind, message));
      write(kWholeFile, file, 0);
      write(kWholeFile, message, 1);
      if (!sent->next_state) continue;
      CHECK_OK(WriteClientState(round, *pipeline, "a", *sent->next_state, {}, *StringSink(state)));
      write(kClientState, Unframe(kStateKind, state));
      std::string full;
      CHECK_OK(Broadcast(registry_, "", ModelOf(round.type), {.full = true, .executor = executor_},
                         *StringSink(full)));
      write(kWholeFile, full, 2);
    }
  }

  void Read(Mode mode, size_t index, std::string_view bytes) {
    const auto& [round, pipeline] = cases_[index % cases_.size()];
    const std::vector<std::string> parts = Split(bytes);
    std::string written;
    if (mode == kMessage || mode == kWholeFile) {
      const Status status = Aggregate(
          round, pipeline, mode == kMessage ? Frame(kMessageKind, parts) : BorrowBytes(bytes));
      CHECK(!IsBadUsage(status)) << status;
    }
    if (mode == kRound || mode == kWholeFile) {
      PlayRound(mode == kRound ? Frame(kRoundKind, parts) : BorrowBytes(bytes)).IgnoreError();
    }
    if (mode == kWholeFile) Receive(BorrowBytes(bytes)).IgnoreError();
    if (mode == kBroadcast && !parts.empty()) {
      const auto described = RoundFile::Read(Frame(kRoundKind, std::span(parts).first(1)));
      if (!described.ok()) return;
      const ByteSourcePtr body = Frame(kMessageKind, std::span(parts).subspan(1));
      written.resize(body->size());
      CHECK_OK(body->Read(0, std::as_writable_bytes(std::span(written))));
      CHECK_OK(BroadcastFile::Finish(*described, body->size(), *StringSink(written)));
      Receive(BorrowBytes(written)).IgnoreError();
    }
    if (mode == kClientState) {
      const auto state = ReadClientState(round, *pipeline, "a", Frame(kStateKind, parts));
      if (state.ok()) Encode(round, pipeline, *state, written).IgnoreError();
    }
  }

 private:
  StatusOr<SentMessage> Encode(const RoundFile& round, const PipelinePtr& pipeline,
                               std::shared_ptr<const Record> state, std::string& message) {
    AGGREX_ASSIGN(const auto setup, round.Join(pipeline, {.executor = executor_}));
    return WriteMessage(round, *setup, {"a", ModelOf(round.type), std::nullopt, std::move(state)},
                        *StringSink(message));
  }

  Status Aggregate(const RoundFile& file, const PipelinePtr& pipeline, ByteSourcePtr message) {
    AGGREX_ASSIGN(const auto round,
                  file.Resume(pipeline, pipeline->Initialize(), {.executor = executor_}));
    AGGREX_TRY(round->Add(OpenMessage(file, pipeline, "message", std::move(message))));
    MemoryModel output(file.type);
    return round->Finish(output).status();
  }

  Status PlayRound(ByteSourcePtr bytes) {
    AGGREX_ASSIGN(const RoundFile round, RoundFile::Read(std::move(bytes)));
    if (!IsSmall(round.type)) return OkStatus();  // A client's own model bounds it.
    AGGREX_ASSIGN(const PipelinePtr pipeline, round.BuildPipeline(registry_));
    std::string message;
    AGGREX_TRY(Encode(round, pipeline, nullptr, message).status());
    return Aggregate(round, pipeline, BorrowBytes(message));
  }

  Status Receive(const ByteSourcePtr& bytes) {
    AGGREX_ASSIGN(const Reception reception, Reception::Open(bytes));
    MemoryModel output(reception.type());
    return reception.Decode(registry_, nullptr, executor_, output);
  }

  Registry registry_;
  std::shared_ptr<Executor> executor_;
  std::vector<std::pair<RoundFile, PipelinePtr>> cases_;
};

Readers& TheReaders() {
  static Readers readers;
  return readers;
}

}  // namespace
}  // namespace aggrex

// The last argument is the corpus, which gets a sound input of each kind.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  aggrex::TheReaders().WriteSeeds((*arguments)[*count - 1]);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  aggrex::TheReaders().Read(static_cast<aggrex::Mode>(data[0] % aggrex::kModes), data[1],
                            {reinterpret_cast<const char*>(data) + 2, size - 2});
  return 0;
}
