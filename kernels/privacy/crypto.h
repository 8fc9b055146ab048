// The cryptographic primitives that masking and noise use, all from OpenSSL.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

struct evp_cipher_ctx_st;
struct evp_pkey_st;

namespace aggrex::crypto {

using Bytes = std::span<const std::byte>;
using Digest = std::array<std::byte, 32>;
using PublicKey = std::array<std::byte, 32>;
using Tag = std::array<std::byte, 16>;

template <typename T>
Bytes BytesOf(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}
template <typename T>
std::span<std::byte> WritableBytesOf(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

void Randomize(std::span<std::byte> out);
void Wipe(std::span<std::byte> bytes);

// A plain value that is wiped when it goes away. It cannot be printed or compared.
template <typename T>
struct Secret {
  static_assert(std::is_trivially_copyable_v<T>);
  T value{};

  Secret() = default;
  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = default;
  ~Secret() { Wipe(WritableBytesOf(value)); }

  static Secret Random() {
    Secret secret;
    Randomize(WritableBytesOf(secret.value));
    return secret;
  }
};
using Key = Secret<std::array<std::byte, 32>>;

// SHA-256 of the parts, end to end.
Digest Hash(std::initializer_list<Bytes> parts);

// HKDF-SHA256, with `purpose` and two numbers as its info.
Key Derive(const Key& secret, const Digest& salt, std::string_view purpose, uint32_t first,
           uint32_t second);

// X25519.
class KeyPair {
 public:
  explicit KeyPair(const Key& secret);
  PublicKey public_key() const;
  // Empty for a peer's key of small order, which would give a secret that anybody knows.
  std::optional<Key> Agree(const PublicKey& peer) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
};

// AES-256-GCM in place, with a zero nonce: a key seals one message only.
Tag Seal(const Key& key, std::span<std::byte> message);
bool Unseal(const Key& key, const Tag& tag, std::span<std::byte> message);

// AES-256 in counter mode. Stream s of a key encrypts the blocks s || 0^32 || c, where s is 64 bits
// little-endian and c is 32 bits big-endian, from 2. So streams never overlap, up to 64 GiB each.
class Keystream {
 public:
  // A stream under a fresh key that nobody else knows.
  static Keystream Fresh();

  Keystream();
  void Start(const Key& key, uint64_t stream);
  // Continues the stream.
  void Fill(std::span<std::byte> out);

 private:
  std::shared_ptr<evp_cipher_ctx_st> context_;
};

}  // namespace aggrex::crypto
