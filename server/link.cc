#include "server/link.h"

#include <algorithm>

namespace aggrex::net {
namespace {

Status OutOfTurn() { return BadInput("a frame came out of turn"); }

}  // namespace

StatusOr<Frame> Link::Expect(Frame::ContentCase kind) {
  Frame frame;
  AGGREX_TRY(Receive(frame));
  if (frame.content_case() != kind) return OutOfTurn();
  return frame;
}

Status PieceSink::Write(int64_t offset, std::span<const std::byte> data) {
  const std::lock_guard lock(mutex_);
  v1::Piece& piece = *pending_.mutable_piece();
  std::string& bytes = *piece.mutable_data();
  while (!data.empty()) {
    if (bytes.size() == kPieceBytes ||
        (!bytes.empty() && piece.offset() + bytes.size() != offset)) {
      AGGREX_TRY(link_.Send(pending_));
      bytes.clear();
    }
    if (bytes.empty()) piece.set_offset(offset);
    const size_t count = std::min(data.size(), kPieceBytes - bytes.size());
    bytes += AsText(data.first(count));
    data = data.subspan(count);
    offset += count;
  }
  return OkStatus();
}

Status PieceSink::Finish() {
  pending_.mutable_piece()->set_last(true);
  return link_.Send(pending_);
}

Status SendBytes(Link& link, std::string_view bytes) {
  PieceSink sink(link);
  AGGREX_TRY(sink.Write(0, AsBytes(bytes)));
  return sink.Finish();
}

Status ReceivePieces(Link& link, int64_t limit, ByteSink& sink) {
  for (int64_t total = 0;;) {
    AGGREX_ASSIGN(const Frame frame, link.Expect(Frame::kPiece));
    const v1::Piece& piece = frame.piece();
    const int64_t size = piece.data().size();
    if (piece.offset() < 0 || (size == 0 && !piece.last())) return OutOfTurn();
    total += size;
    if (total > limit || piece.offset() > limit - size) {
      return BadInput("it is larger than the limit of ", limit, " bytes");
    }
    AGGREX_TRY(sink.Write(piece.offset(), AsBytes(piece.data())));
    if (piece.last()) return OkStatus();
  }
}

StatusOr<std::string> ReceiveBytes(Link& link, int64_t limit) {
  std::string bytes;
  AGGREX_TRY(ReceivePieces(link, limit, *StringSink(bytes)));
  return bytes;
}

}  // namespace aggrex::net
