// Makes up the inputs that a caller does not have.
#pragma once

#include <map>
#include <string>

#include "twinrun/session.h"

#pragma GCC visibility push(default)
namespace twinrun {

struct ValueRange {
  double low, high;  ///< An integer may be either bound.
};

/// As the command's --shape, --dim, --range and --seed.
struct GenerateOptions {
  std::map<std::string, Shape> shapes;
  std::map<std::string, int64_t> dims;
  std::map<std::string, ValueRange> ranges;
  uint64_t seed = 0;
};

/// `given`, and uniform random values for every input that it leaves out.
Inputs generate_inputs(const Model& model, const Inputs& given = {}, const GenerateOptions& options = {});

/// Writes input_N.npy, or input_N.pb for what NumPy cannot hold, into a folder that exists. --input-dir reads them.
void save_inputs(const std::vector<Port>& ports, const Inputs& inputs, const std::filesystem::path& folder);

}  // namespace twinrun
#pragma GCC visibility pop
