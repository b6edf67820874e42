#pragma once

// The whole public API.
#include "tileweave/collectives.h"
#include "tileweave/dtype.h"
#include "tileweave/error.h"
#include "tileweave/executor.h"
#include "tileweave/fused.h"
#include "tileweave/matmul.h"
#include "tileweave/matrix.h"
#include "tileweave/reduce_op.h"
#include "tileweave/runtime.h"
#include "tileweave/symmetric.h"
#include "tileweave/team.h"
