// The translations of convolution, pooling and their gradients.
#pragma once

#include "runtime/graph/expansion.h"

namespace twinrun::ngraph {

Wire* convolution(Expansion& e);
Wire* convolution_backprop_data(Expansion& e);
Wire* max_pool(Expansion& e);
Wire* max_pool_backprop(Expansion& e);
Wire* average_pool(Expansion& e);
Wire* average_pool_backprop(Expansion& e);

}  // namespace twinrun::ngraph
