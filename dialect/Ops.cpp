//===- Ops.cpp - Generated op definitions ---------------------------------===//

#include "dialect/Dialect.h"

#include "mlir/IR/Builders.h"

#include "dialect/Interfaces.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/Ops.cpp.inc"
