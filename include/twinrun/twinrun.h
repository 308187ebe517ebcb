#pragma once

#include "twinrun/builder.h"
#include "twinrun/error.h"
#include "twinrun/model.h"
#include "twinrun/op_benchmark.h"
#include "twinrun/session.h"
#include "twinrun/stateful_session.h"
#include "twinrun/tensor.h"
#include "twinrun/tune.h"
#include "twinrun/value.h"
#include "twinrun/verify.h"
