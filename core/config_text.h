// Config messages in the spec's syntax.
#pragma once

#include <string>
#include <vector>

#include "core/spec.h"

namespace google::protobuf {
class FieldDescriptor;
}

namespace aggrex {

// Sets, or for a repeated field appends, a value that is not a message.
Status SetField(Factory::Config& config, const google::protobuf::FieldDescriptor& field,
                const std::string& text);

// "norm=1, order=inf"
std::string ArgumentsText(const Factory::Config& config, StageSpec::Defaults defaults);

struct FieldHelp {
  std::string name;  // With dots for the fields of nested messages.
  std::string type;
  std::string default_value;  // Empty if there is none.
  std::string help;
};
std::vector<FieldHelp> DescribeFields(const Factory::Config& config);

}  // namespace aggrex
