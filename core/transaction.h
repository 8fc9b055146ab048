// Replaces several files as one, durably. docs/command-line.md describes what a crash leaves.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/bytes.h"

namespace aggrex {

// Nothing changes unless Commit is called. Files are replaced in the order in which they were
// added, and the first is durable before the second appears. Once the first is replaced the
// transaction counts: should the process die, whoever next claims one of the files does the rest.
//
// Errors name the path. Not thread-safe, but the sinks are.
class Transaction {
 public:
  Transaction();
  Transaction(const Transaction&) = delete;
  ~Transaction();

  // Claims `path` and returns its new content's sink, which lives as long as this. Fails at once if
  // another transaction holds the path, so a file that is claimed and then read (state, say) has
  // one user at a time. A symbolic link is written through, except in a folder of AddFolder.
  StatusOr<ByteSink*> Add(const std::string& path);
  // Claims `path`, to delete it. Not for the first file.
  Status Remove(const std::string& path);
  // Makes the folder if it is missing; it then stays only if the transaction is committed.
  Status AddFolder(const std::string& path);

  // The files that are to be replaced or removed.
  std::vector<std::string> Paths() const;
  Status Commit();

 private:
  class Draft;
  Status Claim(const std::string& path, bool remove);

  std::vector<std::unique_ptr<Draft>> drafts_;
  std::vector<std::string> folders_;
  std::vector<std::string> new_folders_;
};

// Finishes or undoes a transaction that died while it replaced `path`, a file or the files of a
// folder. Returns whether it finished one. Transaction::Add does this itself.
StatusOr<bool> RecoverFile(const std::string& path);

}  // namespace aggrex
