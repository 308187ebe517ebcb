#pragma once

#include "runtime/graph/error_context.h"

namespace twinrun {

/// The error rule of RNN, GRU and LSTM. Where the backend's Y is known, each time step starts from the hidden state
/// that the backend really had, so that the last is checked as closely as the first.
void recurrent_error(ErrorContext& c);

}  // namespace twinrun
