//===- MatrixOps.cpp - The verifier and folding of dot --------------------===//

#include "dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace symtile;

/// Null if there is no product of `element`.
static Type sumTypeOf(Type element) {
  Builder b(element.getContext());
  if (element.isInteger(8) || element.isInteger(32))
    return b.getI32Type();
  if (!isa<FloatType>(element))
    return {};
  return element.isF64() ? element : b.getF32Type();
}

LogicalResult DotOp::verify() {
  RankedTensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  if (lhs.getDimSize(1) != rhs.getDimSize(0) ||
      lhs.getDimSize(0) != getType().getDimSize(0) ||
      rhs.getDimSize(1) != getType().getDimSize(1))
    return emitOpError("needs shapes M x K, K x N and M x N");
  Type a = lhs.getElementType(), b = rhs.getElementType();
  if (a != b && !(a.isFloat(8) && b.isFloat(8)))
    return emitOpError() << "cannot multiply " << a << " by " << b;
  if (sumTypeOf(a) != getType().getElementType())
    return emitOpError() << "cannot sum products of " << a << " in "
                         << getType().getElementType();
  return success();
}

/// `x + dot(a, b)` accumulates in `x`, unless that would be with fewer bits.
LogicalResult DotOp::canonicalize(DotOp dot, PatternRewriter &rewriter) {
  if (dot.getFast() && getElementTypeOrSelf(dot.getLhs()).isFloat(8))
    return failure();
  if (!dot->hasOneUse() || !(matchPattern(dot.getAddend(), m_AnyZeroFloat()) ||
                             matchPattern(dot.getAddend(), m_Zero())))
    return failure();
  OpOperand &use = *dot->use_begin();
  Operation *sum = use.getOwner();
  if (!isa<arith::AddFOp, arith::AddIOp>(sum) ||
      sum->getBlock() != dot->getBlock())
    return failure();
  rewriter.setInsertionPoint(sum);
  rewriter.replaceOp(
      sum, DotOp::create(rewriter, dot.getLoc(), dot.getLhs(), dot.getRhs(),
                         sum->getOperand(1 - use.getOperandNumber()),
                         dot.getFast()));
  return success();
}
