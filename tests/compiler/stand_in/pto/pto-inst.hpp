// Declares what emitted C++ may use, with the signatures that pto-isa of August 2026 and the
// device's compiler give it. Nothing is defined, so a kernel can be compiled against this but not
// linked.
#pragma once

#include "pto/communication.hpp"
#include "pto/instructions.hpp"
