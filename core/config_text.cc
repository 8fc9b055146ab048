#include "core/config_text.h"

#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/options.pb.h"
#include "core/text.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"

namespace aggrex {
namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::TextFormat;

std::vector<std::string> Choices(const Field& field) {
  std::vector<std::string> names(field.enum_type()->value_count());
  for (size_t i = 0; i < names.size(); ++i) names[i] = field.enum_type()->value(i)->name();
  return names;
}

std::string TypeText(const Field& field) {
  switch (field.cpp_type()) {
    case Field::CPPTYPE_DOUBLE:
    case Field::CPPTYPE_FLOAT:
      return "number";
    case Field::CPPTYPE_BOOL:
      return "true|false";
    case Field::CPPTYPE_ENUM:
      return absl::StrJoin(Choices(field), "|");
    case Field::CPPTYPE_STRING:
      return "text";
    case Field::CPPTYPE_MESSAGE:
      return "{...}";
    default:
      return "integer";
  }
}

std::string QuotedText(std::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

// `index` is -1 for a field that is not repeated.
std::string ValueText(const Factory::Config& config, const Field& field, int index,
                      StageSpec::Defaults defaults) {
  const auto& fields = *config.GetReflection();
  if (field.cpp_type() == Field::CPPTYPE_MESSAGE) {
    const auto& inner = index < 0 ? fields.GetMessage(config, &field)
                                  : fields.GetRepeatedMessage(config, &field, index);
    return absl::StrCat("{", ArgumentsText(inner, defaults), "}");
  }
  if (field.cpp_type() == Field::CPPTYPE_STRING) {
    return QuotedText(index < 0 ? fields.GetString(config, &field)
                                : fields.GetRepeatedString(config, &field, index));
  }
  if (field.cpp_type() == Field::CPPTYPE_DOUBLE && index < 0)
    return NumberText(fields.GetDouble(config, &field));
  std::string text;
  TextFormat::PrintFieldValueToString(config, &field, index, &text);
  return text;
}

void Describe(const Factory::Config& config, const std::string& prefix,
              std::vector<FieldHelp>& out) {
  for (int i = 0; i < config.GetDescriptor()->field_count(); ++i) {
    const Field& field = *config.GetDescriptor()->field(i);
    const std::string name = absl::StrCat(prefix, field.name());
    out.push_back(
        {name, field.is_repeated() ? absl::StrCat("[", TypeText(field), ", ...]") : TypeText(field),
         field.has_default_value() ? ValueText(config, field, -1, StageSpec::Defaults::kShow) : "",
         std::string(field.options().GetExtension(help))});
    if (field.message_type() && !field.is_repeated() && prefix.size() < 100) {
      Describe(config.GetReflection()->GetMessage(config, &field), name + ".", out);
    }
  }
}

}  // namespace

Status SetField(Factory::Config& config, const Field& field, const std::string& text) {
  // Each value is brought into the form that the text format takes.
  std::string value = absl::AsciiStrToLower(text);
  double number = 0;
  bool valid = true;
  switch (field.cpp_type()) {
    case Field::CPPTYPE_STRING: {
      const auto& fields = *config.GetReflection();
      field.is_repeated() ? fields.AddString(&config, &field, text)
                          : fields.SetString(&config, &field, text);
      return OkStatus();
    }
    case Field::CPPTYPE_ENUM:
      if (field.enum_type()->FindValueByName(text)) value = text;
      if (field.enum_type()->FindValueByName(value)) break;
      return BadUsage(field.name(), " cannot be ", Quote(text), Suggest(text, Choices(field)));
    case Field::CPPTYPE_BOOL:
      valid = value == "true" || value == "false";
      break;
    case Field::CPPTYPE_DOUBLE:
    case Field::CPPTYPE_FLOAT:
      valid = absl::SimpleAtod(text, &number) && !std::isnan(number);
      value = absl::StrReplaceAll(NumberText(number), {{"+", ""}});
      break;
    default: {
      absl::int128 integer = 0;
      if (!absl::SimpleAtoi(text, &integer)) {  // As in 1e6 or 8.0.
        valid = absl::SimpleAtod(text, &number) && std::abs(number) <= 0x1p53 &&
                number == std::floor(number);
        integer = valid ? static_cast<int64_t>(number) : 0;
      }
      value = absl::StrCat(integer);
    }
  }
  struct : google::protobuf::io::ErrorCollector {
    void RecordError(int /*line*/, int /*column*/, std::string_view /*message*/) override {}
  } quiet;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&quiet);
  if (!valid)
    return BadUsage(field.name(), " takes ", TypeText(field), " values, not ", Quote(text));
  if (!parser.ParseFieldValueFromString(value, &field, &config))
    return BadUsage(field.name(), "=", value, " is out of range");
  return OkStatus();
}

std::string ArgumentsText(const Factory::Config& config, StageSpec::Defaults defaults) {
  const auto& fields = *config.GetReflection();
  std::vector<std::string> arguments;
  for (int i = 0; i < config.GetDescriptor()->field_count(); ++i) {
    const Field& field = *config.GetDescriptor()->field(i);
    if (field.is_repeated()) {
      std::vector<std::string> items(fields.FieldSize(config, &field));
      for (size_t item = 0; item < items.size(); ++item)
        items[item] = ValueText(config, field, item, defaults);
      if (!items.empty())
        arguments.push_back(absl::StrCat(field.name(), "=[", absl::StrJoin(items, ", "), "]"));
    } else if (fields.HasField(config, &field) ||
               (defaults == StageSpec::Defaults::kShow && field.has_default_value())) {
      arguments.push_back(absl::StrCat(field.name(), "=", ValueText(config, field, -1, defaults)));
    }
  }
  return absl::StrJoin(arguments, ", ");
}

std::vector<FieldHelp> DescribeFields(const Factory::Config& config) {
  std::vector<FieldHelp> fields;
  Describe(config, "", fields);
  return fields;
}

}  // namespace aggrex
