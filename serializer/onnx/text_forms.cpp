#include "serializer/onnx/text_forms.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/field_comparator.h>
#include <google/protobuf/util/message_differencer.h>
#include <onnx/defs/parser.h>
#include <onnx/defs/printer.h>

#include <sstream>

#include <fmt/format.h>
#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/text.h"
#include "serializer/nesting.h"
#include "serializer/onnx/messages.h"
#include "serializer/onnx/tensor_proto.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace pb = google::protobuf;

/// Parsers quote whole lines, and a model may be a single one.
std::string one_short_line(std::string_view text) {
  constexpr size_t kLongest = 160;
  std::vector<std::string> lines = split(text, '\n');
  for (std::string& line : lines) {
    line = join(split(line, ' '), " ");
    if (line.size() > kLongest) line.replace(kLongest / 2, line.size() - kLongest, "...");
  }
  return join(lines, " ");
}

[[noreturn]] void refuse_text(std::string_view form, std::string_view reason) {
  throw FileError(message("it is not valid {}: {}", form, one_short_line(reason)));
}

void parse_json(std::string_view text, onnx::ModelProto& model) {
  // Protobuf's leniency would read a null among numbers, which is how JavaScript writes NaN, as 0.
  const pb::json::ParseOptions options{.allow_legacy_nonconformant_behavior = false, .ignore_unknown_fields = true};
  const auto status = pb::json::JsonStringToMessage(text, &model, options);
  if (!status.ok()) refuse_text("ONNX JSON", status.message());
  if (!model.has_graph())
    throw FileError("it is JSON, but neither ONNX (an object with a \"graph\") nor nGraph (a list of functions)");
}

void parse_textproto(std::string_view text, onnx::ModelProto& model) {
  struct FirstError : pb::io::ErrorCollector {
    void RecordError(int line, pb::io::ColumnNumber /*column*/, absl::string_view reason) override {
      if (first.empty()) first = message("line {}: {}", line + 1, reason);
    }
    std::string first;
  } errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.SetRecursionLimit(pb::io::CodedInputStream::GetDefaultRecursionLimit());
  if (!parser.ParseFromString(text, &model)) refuse_text("protobuf text", errors.first);
}

void parse_onnx_text(const std::string& text, onnx::ModelProto& model) {
  require_shallow_nesting(text);
  onnx::OnnxParser parser(text.c_str());
  std::string fault;
  try {
    fault = parser.Parse(model).ErrorMessage();
    if (fault.empty() && !parser.EndOfInput()) fault = "there is more after the model " + parser.GetCurrentPos();
  } catch (const std::out_of_range&) {
    fault = "a number is too large or is subnormal " + parser.GetCurrentPos();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fault = error.what();
  }
  if (!fault.empty()) refuse_text("ONNX text", fault);
  // For `alpha: float = 1` the parser sets the integer too, which ONNX's own checker refuses.
  for_each<onnx::AttributeProto>(model, [](auto& attribute) {
    if (attribute.type() == onnx::AttributeProto::FLOAT) attribute.clear_i();
  });
}

/// Moves raw bytes to the field of their type, since libonnx prints those of most types as "...".
void spell_out(onnx::TensorProto& proto) {
  const DType dtype = dtype_from_number(proto.data_type());
  if (!proto.has_raw_data() || bit_width(dtype) < 8 || kComplex.contains(dtype)) return;
  const Tensor tensor = take_tensor(proto, {});
  proto.clear_raw_data();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    switch (dtype) {
      case DType::f32: proto.add_float_data(tensor.values<float>()[i]); break;
      case DType::f64: proto.add_double_data(tensor.values<double>()[i]); break;
      case DType::i64: proto.add_int64_data(get_int(tensor, i)); break;
      case DType::u32:
      case DType::u64: proto.add_uint64_data(get_bits(tensor, i)); break;
      default: proto.add_int32_data(static_cast<int32_t>(is_float(dtype) ? get_bits(tensor, i) : get_int(tensor, i)));
    }
  }
}

/// ONNX's text syntax cannot tell a field that is absent from one that is set to its default.
void clear_defaults(pb::Message& part) {
  const pb::Reflection& reflection = *part.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(part, &fields);
  for (const auto* field : fields) {
    if (field->is_repeated() || field->containing_oneof() != nullptr) continue;
    const auto type = field->cpp_type();
    if ((type == pb::FieldDescriptor::CPPTYPE_STRING && reflection.GetString(part, field).empty()) ||
        (type == pb::FieldDescriptor::CPPTYPE_INT64 && reflection.GetInt64(part, field) == 0) ||
        (type == pb::FieldDescriptor::CPPTYPE_ENUM && reflection.GetEnumValue(part, field) == 0))
      reflection.ClearField(&part, field);
  }
}

/// Writes the fewest digits that read back, and always a point: as "-0", an attribute would lose its sign.
struct ExactNumbers : std::num_put<char> {
  using std::num_put<char>::do_put;
  iter_type do_put(iter_type out, std::ios_base& /*stream*/, char /*fill*/, double number) const override {
    return std::ranges::copy(fmt::format("{:#}", number), out).out;
  }
};

/// A failure leaves text that does not read back, and is reported then.
std::string print(const onnx::ModelProto& model, ModelFormat format) {
  std::string text;
  if (format == ModelFormat::onnx_json) {
    pb::json::MessageToJsonString(model, &text, {.add_whitespace = true, .preserve_proto_field_names = true})
        .IgnoreError();
  } else if (format == ModelFormat::onnx_textproto) {
    std::ignore = pb::TextFormat::PrintToString(model, &text);
  } else {
    std::ostringstream stream;
    stream.imbue(std::locale(std::locale::classic(), new ExactNumbers));
    stream << model << '\n';
    text = std::move(stream).str();
  }
  return text;
}

std::string first_difference(const onnx::ModelProto& model, const onnx::ModelProto& copy) {
  std::string report;
  {
    pb::util::DefaultFieldComparator comparator;
    comparator.set_treat_nan_as_equal(true);
    pb::util::MessageDifferencer differencer;
    differencer.set_field_comparator(&comparator);
    differencer.ReportDifferencesToString(&report);
    if (differencer.Compare(model, copy)) return "the bits of a NaN or the sign of a zero would change";
  }
  return one_short_line(report.substr(0, report.find('\n')));
}

[[noreturn]] void refuse_loss(std::string_view loss) {
  throw ModelError(message("that form cannot hold all of the model ({}); write .onnx instead", loss));
}

}  // namespace

onnx::ModelProto parse_text_form(std::string_view text, ModelFormat format) {
  text = without_byte_order_mark(text);
  onnx::ModelProto model;
  if (format == ModelFormat::onnx_json) {
    parse_json(text, model);
  } else if (format == ModelFormat::onnx_textproto) {
    parse_textproto(text, model);
  } else {
    parse_onnx_text(std::string(text), model);
  }
  return model;
}

std::string print_text_form(onnx::ModelProto model, ModelFormat format) {
  if (format == ModelFormat::onnx_text) for_each<onnx::TensorProto>(model, spell_out);
  std::string text = print(model, format);
  onnx::ModelProto copy;
  try {
    copy = parse_text_form(text, format);
  } catch (const FileError& error) {
    refuse_loss(message("when read back, {}", error.what()));
  }
  if (format == ModelFormat::onnx_text) {
    for_each_message(model, clear_defaults);
    for_each_message(copy, clear_defaults);
  }
  if (model.SerializeAsString() != copy.SerializeAsString()) refuse_loss(first_difference(model, copy));
  return text;
}

}  // namespace twinrun
