#include "kernels/privacy/crypto.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace aggrex::crypto {
namespace {

// These calls fail only without memory or entropy, and going on could expose a secret.
void Require(bool succeeded) {
  if (succeeded) return;
  std::fputs("aggrex: OpenSSL failed\n", stderr);
  ERR_print_errors_fp(stderr);
  std::abort();
}

template <typename T, typename Free>
std::shared_ptr<T> Own(T* object, Free free) {
  Require(object != nullptr);
  return {object, free};
}

const unsigned char* In(Bytes bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}
unsigned char* Out(std::span<std::byte> bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

std::shared_ptr<EVP_CIPHER_CTX> NewContext(const EVP_CIPHER* cipher) {
  auto context = Own(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  Require(EVP_CipherInit_ex2(context.get(), cipher, nullptr, nullptr, 1, nullptr) == 1);
  return context;
}

std::shared_ptr<EVP_CIPHER_CTX> NewGcm() {
  static const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  return NewContext(cipher);
}

void StartCipher(EVP_CIPHER_CTX* context, const Key& key, uint64_t stream, bool encrypt) {
  // GCM reads 12 of these bytes. Counter mode reads all, and so starts where GCM does, at 2.
  const uint64_t nonce[2] = {stream, uint64_t{2} << 56};
  Require(EVP_CipherInit_ex2(context, nullptr, In(key.value), In(BytesOf(nonce)), encrypt,
                             nullptr) == 1);
}

void RunCipher(EVP_CIPHER_CTX* context, Bytes in, std::span<std::byte> out) {
  int written = 0;
  Require(EVP_CipherUpdate(context, Out(out), &written, In(in), in.size()) == 1);
}

bool EndGcm(EVP_CIPHER_CTX* context) {
  Tag none;
  int written = 0;
  return EVP_CipherFinal_ex(context, Out(none), &written) == 1;
}

}  // namespace

void Randomize(std::span<std::byte> out) { Require(RAND_priv_bytes(Out(out), out.size()) == 1); }

void Wipe(std::span<std::byte> bytes) { OPENSSL_cleanse(bytes.data(), bytes.size()); }

Digest Hash(std::initializer_list<Bytes> parts) {
  const auto context = Own(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  Require(EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1);
  for (Bytes part : parts) Require(EVP_DigestUpdate(context.get(), part.data(), part.size()) == 1);
  Digest digest;
  Require(EVP_DigestFinal_ex(context.get(), Out(digest), nullptr) == 1);
  return digest;
}

Key Derive(const Key& secret, const Digest& salt, std::string_view purpose, uint32_t first,
           uint32_t second) {
  static EVP_KDF* const hkdf = EVP_KDF_fetch(nullptr, "HKDF", nullptr);
  const uint32_t numbers[] = {first, second};
  std::string info(purpose);
  info.append(reinterpret_cast<const char*>(numbers), sizeof numbers);
  const auto octets = [](const char* name, Bytes bytes) {
    return OSSL_PARAM_construct_octet_string(name, const_cast<std::byte*>(bytes.data()),
                                             bytes.size());
  };
  char hash[] = "SHA256";
  const OSSL_PARAM parameters[] = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, hash, 0),
      octets(OSSL_KDF_PARAM_KEY, secret.value), octets(OSSL_KDF_PARAM_SALT, salt),
      octets(OSSL_KDF_PARAM_INFO, std::as_bytes(std::span(info))), OSSL_PARAM_construct_end()};
  Key key;
  Require(EVP_KDF_derive(Own(EVP_KDF_CTX_new(hkdf), EVP_KDF_CTX_free).get(), Out(key.value),
                         key.value.size(), parameters) == 1);
  return key;
}

KeyPair::KeyPair(const Key& secret)
    : key_(Own(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, In(secret.value),
                                            secret.value.size()),
               EVP_PKEY_free)) {}

PublicKey KeyPair::public_key() const {
  PublicKey key;
  size_t size = key.size();
  Require(EVP_PKEY_get_raw_public_key(key_.get(), Out(key), &size) == 1);
  return key;
}

std::optional<Key> KeyPair::Agree(const PublicKey& peer) const {
  const auto other = Own(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, In(peer), peer.size()), EVP_PKEY_free);
  const auto context = Own(EVP_PKEY_CTX_new(key_.get(), nullptr), EVP_PKEY_CTX_free);
  Require(EVP_PKEY_derive_init(context.get()) == 1 &&
          EVP_PKEY_derive_set_peer_ex(context.get(), other.get(), 0) == 1);
  Key shared;
  size_t size = shared.value.size();
  // OpenSSL refuses an all-zero result.
  if (EVP_PKEY_derive(context.get(), Out(shared.value), &size) == 1) return shared;
  ERR_clear_error();
  return std::nullopt;
}

Tag Seal(const Key& key, std::span<std::byte> message) {
  const auto context = NewGcm();
  StartCipher(context.get(), key, 0, true);
  RunCipher(context.get(), message, message);
  Tag tag;
  Require(EndGcm(context.get()) &&
          EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, tag.size(), tag.data()) == 1);
  return tag;
}

bool Unseal(const Key& key, const Tag& tag, std::span<std::byte> message) {
  const auto context = NewGcm();
  StartCipher(context.get(), key, 0, false);
  RunCipher(context.get(), message, message);
  Tag expected = tag;
  Require(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, expected.size(),
                              expected.data()) == 1);
  return EndGcm(context.get());
}

Keystream Keystream::Fresh() {
  Keystream stream;
  stream.Start(Key::Random(), 0);
  return stream;
}

// The stream is GCM's encryption of zeros, with the tag left aside. With 512-bit AES instructions
// OpenSSL's GCM is twice as fast as its plain counter mode; without them it is half as fast.
Keystream::Keystream() {
  static const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vaes");
  static const EVP_CIPHER* const plain = EVP_CIPHER_fetch(nullptr, "AES-256-CTR", nullptr);
  context_ = wide ? NewGcm() : NewContext(plain);
}

void Keystream::Start(const Key& key, uint64_t stream) {
  StartCipher(context_.get(), key, stream, true);
}

void Keystream::Fill(std::span<std::byte> out) {
  alignas(64) static constexpr std::byte kZeros[16384] = {};
  for (size_t done = 0; done < out.size(); done += sizeof kZeros) {
    RunCipher(context_.get(), {kZeros, std::min(sizeof kZeros, out.size() - done)},
              out.subspan(done));
  }
}

}  // namespace aggrex::crypto
