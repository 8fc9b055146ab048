// What each end shows and trusts under mutual TLS, and a small authority that issues it.
#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace aggrex::net {

// A folder's ca.crt, tls.crt and tls.key, in PEM.
struct Credentials {
  // Fails, naming the file, for a certificate that is out of date or does not fit the key.
  static StatusOr<Credentials> Read(const std::string& folder);

  std::string authority;
  std::string certificate;
  std::string key;
};

struct Issue {
  std::string folder;
  std::vector<std::string> hosts;  // The server's names and addresses; none for no certificate.
  std::vector<std::string> clients;
  int days = 365;
};

// Writes FOLDER/server and FOLDER/clients/NAME, signed by the authority in FOLDER, which it makes
// if there is none. Replaces nothing, and returns the folders that it wrote.
StatusOr<std::vector<std::string>> Certify(const Issue& issue);

}  // namespace aggrex::net
