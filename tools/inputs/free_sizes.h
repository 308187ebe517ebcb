// Picks the sizes that a model leaves open and that the caller does not give.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/model.h"

namespace twinrun {

using SymbolSizes = std::map<std::string, int64_t>;
/// An entry for each input of a model.
using InputShapes = std::vector<std::optional<Shape>>;

/// Fills in the shapes of the inputs `missing`, whose ports must have a rank, and returns those inputs for which it had
/// to pick a size. It starts from what is usual for each axis, and looks for other sizes if the shape rules refuse
/// those.
std::vector<size_t> pick_free_sizes(const Model& model, const std::vector<size_t>& missing, const SymbolSizes& bound,
                                    InputShapes& shapes);

}  // namespace twinrun
