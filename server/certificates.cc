#include "server/certificates.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/file.h"
#include "core/text.h"
#include "core/transaction.h"
#include "openssl/err.h"
#include "openssl/pem.h"
#include "openssl/rand.h"
#include "openssl/x509v3.h"

namespace aggrex::net {
namespace {

constexpr char kAuthority[] = "/ca.crt";
constexpr char kAuthorityKey[] = "/ca.key";
constexpr char kCertificate[] = "/tls.crt";
constexpr char kKey[] = "/tls.key";
constexpr int kAuthorityDays = 3650;
constexpr int kClockSkewSeconds = 3600;
constexpr size_t kMaxCommonName = 64;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Bio = Owned<BIO, BIO_free>;
using Extensions = std::vector<std::pair<int, std::string>>;

Status LibraryError() {
  return Failure("cannot make a certificate: ", ERR_error_string(ERR_get_error(), nullptr));
}

StatusOr<std::string> ReadPem(const std::string& path) {
  StatusOr<std::string> text = ReadTextFile(path);
  AGGREX_TRY(At(text.status(), Quote(path)));
  return text;
}

struct Identity {
  Owned<X509, X509_free> certificate;
  Owned<EVP_PKEY, EVP_PKEY_free> key;

  static StatusOr<Identity> Read(const std::string& certificate_path, const std::string& key_path) {
    AGGREX_ASSIGN(const std::string certificate, ReadPem(certificate_path));
    AGGREX_ASSIGN(const std::string key, ReadPem(key_path));
    const auto source = [](const std::string& text) {
      return Bio(BIO_new_mem_buf(text.data(), text.size()));
    };
    char no_password[] = "";
    Identity read;
    read.certificate.reset(PEM_read_bio_X509(source(certificate).get(), nullptr, nullptr, nullptr));
    read.key.reset(PEM_read_bio_PrivateKey(source(key).get(), nullptr, nullptr, no_password));
    X509* own = read.certificate.get();
    if (own == nullptr) return BadInput(Quote(certificate_path), " is not a PEM certificate");
    if (!read.key || X509_check_private_key(own, read.key.get()) != 1) {
      return BadInput(Quote(key_path), " is not the unencrypted key of ", Quote(certificate_path));
    }
    if (X509_cmp_current_time(X509_get0_notAfter(own)) < 0) {
      return BadInput(Quote(certificate_path), " has expired");
    }
    if (X509_cmp_current_time(X509_get0_notBefore(own)) > 0) {
      return BadInput(Quote(certificate_path), " is not valid yet");
    }
    return read;
  }

  // Without an issuer, it signs itself.
  static StatusOr<Identity> Make(const std::string& name, int days, Extensions extensions,
                                 const Identity* issuer) {
    Identity made{decltype(certificate)(X509_new()), decltype(key)(EVP_EC_gen("P-256"))};
    if (!made.certificate || !made.key) return LibraryError();
    if (issuer == nullptr) issuer = &made;
    X509* own = made.certificate.get();
    uint64_t serial = 0;
    bool ok = RAND_bytes(reinterpret_cast<uint8_t*>(&serial), sizeof serial) == 1 &&
              X509_set_version(own, X509_VERSION_3) &&
              ASN1_INTEGER_set_uint64(X509_get_serialNumber(own), serial | 1) &&
              X509_gmtime_adj(X509_getm_notBefore(own), -kClockSkewSeconds) &&
              X509_time_adj_ex(X509_getm_notAfter(own), days, 0, nullptr) &&
              X509_NAME_add_entry_by_txt(X509_get_subject_name(own), "CN", MBSTRING_UTF8,
                                         reinterpret_cast<const uint8_t*>(name.data()), name.size(),
                                         -1, 0) &&
              X509_set_issuer_name(own, X509_get_subject_name(issuer->certificate.get())) &&
              X509_set_pubkey(own, made.key.get());
    X509V3_CTX context{};
    X509V3_set_ctx(&context, issuer->certificate.get(), own, nullptr, nullptr, 0);
    extensions.emplace_back(NID_subject_key_identifier, "hash");
    if (issuer != &made) {
      extensions.emplace_back(NID_authority_key_identifier, "keyid");
      extensions.emplace_back(NID_basic_constraints, "critical,CA:FALSE");
      extensions.emplace_back(NID_key_usage, "critical,digitalSignature");
    }
    for (const auto& [kind, value] : extensions) {
      const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
          X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
      ok = ok && extension && X509_add_ext(own, extension.get(), -1);
    }
    if (!ok || X509_sign(own, issuer->key.get(), EVP_sha256()) == 0) return LibraryError();
    return made;
  }

  enum class Part { kCertificate, kKey };
  Status Write(Part part, const std::string& path, Transaction& files) const {
    if (std::error_code error; std::filesystem::exists(path, error)) {
      return BadUsage(Quote(path), " exists; remove its folder to issue it again");
    }
    const Bio pem(BIO_new(BIO_s_mem()));
    const int written = part == Part::kKey ? PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr,
                                                                      nullptr, 0, nullptr, nullptr)
                                           : PEM_write_bio_X509(pem.get(), certificate.get());
    if (written != 1) return LibraryError();
    char* text = nullptr;
    const size_t size = BIO_get_mem_data(pem.get(), &text);
    AGGREX_ASSIGN(ByteSink * sink, files.Add(path));
    return sink->Write(0, AsBytes({text, size}));
  }
};
using Part = Identity::Part;

// Names go into paths and into OpenSSL's extension syntax, so few characters are allowed.
bool IsPlain(const std::string& name, std::string_view marks) {
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, [&](char c) {
    return absl::ascii_isalnum(c) || marks.contains(c);
  });
}

StatusOr<std::string> AlternativeNames(const std::vector<std::string>& hosts) {
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    const Owned<ASN1_OCTET_STRING, ASN1_OCTET_STRING_free> address(a2i_IPADDRESS(host.c_str()));
    if (!IsPlain(host, address ? ".:" : ".-_")) {
      return BadUsage("--host is a host name or an IP address without a port, not ", Quote(host));
    }
    names.push_back((address ? "IP:" : "DNS:") + host);
  }
  return absl::StrJoin(names, ",");
}

StatusOr<Identity> OpenAuthority(const std::string& folder, Transaction& files) {
  AGGREX_TRY(files.AddFolder(folder));
  if (std::error_code error; std::filesystem::exists(folder + kAuthority, error)) {
    return Identity::Read(folder + kAuthority, folder + kAuthorityKey);
  }
  AGGREX_ASSIGN(Identity made,
                Identity::Make("aggrex authority", kAuthorityDays,
                               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                {NID_key_usage, "critical,keyCertSign,cRLSign"}},
                               nullptr));
  AGGREX_TRY(made.Write(Part::kKey, folder + kAuthorityKey, files));
  AGGREX_TRY(made.Write(Part::kCertificate, folder + kAuthority, files));
  return made;
}

}  // namespace

StatusOr<Credentials> Credentials::Read(const std::string& folder) {
  AGGREX_TRY(Identity::Read(folder + kCertificate, folder + kKey).status());
  Credentials read;
  AGGREX_ASSIGN(read.authority, ReadPem(folder + kAuthority));
  AGGREX_ASSIGN(read.certificate, ReadPem(folder + kCertificate));
  AGGREX_ASSIGN(read.key, ReadPem(folder + kKey));
  return read;
}

StatusOr<std::vector<std::string>> Certify(const Issue& issue) {
  AGGREX_ASSIGN(const std::string hosts, AlternativeNames(issue.hosts));
  for (const std::string& client : issue.clients) {
    if (IsPlain(client, ".-_@") && client.size() <= kMaxCommonName) continue;
    return BadUsage("a client's name is up to ", kMaxCommonName, " letters, digits and . - _ @, ",
                    "with no dot first, unlike ", Quote(client));
  }
  umask(S_IRWXG | S_IRWXO);
  Transaction files;
  AGGREX_ASSIGN(const Identity authority, OpenAuthority(issue.folder, files));
  std::vector<std::string> folders;
  const auto add = [&](const std::string& folder, const std::string& name, Extensions extensions) {
    AGGREX_ASSIGN(const Identity made,
                  Identity::Make(name, issue.days, std::move(extensions), &authority));
    AGGREX_TRY(files.AddFolder(folders.emplace_back(folder)));
    AGGREX_TRY(made.Write(Part::kKey, folder + kKey, files));
    AGGREX_TRY(made.Write(Part::kCertificate, folder + kCertificate, files));
    return authority.Write(Part::kCertificate, folder + kAuthority, files);
  };
  if (!hosts.empty()) {
    AGGREX_TRY(add(issue.folder + "/server", "aggrex server",
                   {{NID_ext_key_usage, "serverAuth"}, {NID_subject_alt_name, hosts}}));
  }
  if (!issue.clients.empty()) AGGREX_TRY(files.AddFolder(issue.folder + "/clients"));
  for (const std::string& client : issue.clients) {
    AGGREX_TRY(
        add(issue.folder + "/clients/" + client, client, {{NID_ext_key_usage, "clientAuth"}}));
  }
  AGGREX_TRY(files.Commit());
  return folders;
}

}  // namespace aggrex::net
