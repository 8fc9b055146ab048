// The commands that libexec/aggrex-net runs, so that no other command pays for loading gRPC.
#pragma once

namespace aggrex::cli {

struct NetworkCommand {
  const char* name;
  const char* help;
};

inline constexpr NetworkCommand kServe{"serve", "Run rounds for clients on other machines"};
inline constexpr NetworkCommand kPull{"pull", "Fetch the model from a server"};
inline constexpr NetworkCommand kSubmit{"submit", "Send one client's trained model to a server"};
inline constexpr NetworkCommand kStatus{"status", "Print where a server stands, as JSON"};
inline constexpr NetworkCommand kCertify{"certify",
                                         "Issue certificates for a server and its clients"};

}  // namespace aggrex::cli
