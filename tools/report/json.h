#pragma once

#include <nlohmann/json_fwd.hpp>

#include "twinrun/verify.h"

namespace twinrun {

using Json = nlohmann::ordered_json;

/// JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf".
Json json_number(double number);

Json to_json(const Verification& verification);

}  // namespace twinrun
