//===- TileOps.cpp - Verifiers and folders of TileOps.td ------------------===//

#include "dialect/Dialect.h"

#include "runtime/device/Abi.h"

using namespace mlir;
using namespace symtile;

LogicalResult ArangeOp::verify() {
  if (!getType().hasStaticShape() ||
      !llvm::isPowerOf2_64(getType().getNumElements()))
    return emitOpError("length must be a power of two");
  return success();
}

/// What a shape op gives for a source that is one constant throughout.
static OpFoldResult foldUniform(Attribute source, Type type) {
  if (auto dense = dyn_cast_or_null<SplatElementsAttr>(source))
    source = dense.getSplatValue<Attribute>();
  if (!isa_and_nonnull<IntegerAttr, FloatAttr>(source))
    return {};
  return DenseElementsAttr::get(cast<ShapedType>(type), source);
}

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  return foldUniform(adaptor.getSource(), getType());
}

LogicalResult BroadcastOp::verify() {
  ArrayRef<int64_t> from = shapeOf(getSource().getType());
  ArrayRef<int64_t> to = shapeOf(getType());
  if (from.size() != to.size())
    return emitOpError("cannot change the rank");
  for (auto [before, after] : llvm::zip(from, to))
    if (before != after && before != 1)
      return emitOpError() << "cannot stretch a side of " << before << " to "
                           << after;
  return success();
}

template <typename Op>
static OpFoldResult foldReshaping(Op op, Attribute constant) {
  if (op.getSource().getType() == op.getType())
    return op.getSource();
  if (auto inner = op.getSource().template getDefiningOp<Op>()) {
    op.getSourceMutable().assign(inner.getSource());
    return op.getResult();
  }
  return foldUniform(constant, op.getType());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  return foldReshaping(*this, adaptor.getSource());
}

LogicalResult ReshapeOp::verify() {
  if (getSource().getType().getNumElements() != getType().getNumElements())
    return emitOpError("cannot change the number of elements");
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  return foldReshaping(*this, adaptor.getSource());
}

LogicalResult PermuteOp::verify() {
  ArrayRef<int64_t> from = shapeOf(getSource().getType());
  SmallVector<int32_t> sorted(getOrder());
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq(static_cast<int32_t>(from.size()))))
    return emitOpError("order must name each axis once");
  auto sides =
      llvm::map_range(getOrder(), [&](int32_t axis) { return from[axis]; });
  if (!llvm::equal(sides, shapeOf(getType())))
    return emitOpError("result must have the source's sides in that order");
  return success();
}

OpFoldResult PermuteOp::fold(FoldAdaptor adaptor) {
  if (llvm::is_sorted(getOrder()) && getSource().getType() == getType())
    return getSource();
  if (auto inner = getSource().getDefiningOp<PermuteOp>()) {
    setOrder(llvm::map_to_vector(
        getOrder(), [&](int32_t axis) { return inner.getOrder()[axis]; }));
    getSourceMutable().assign(inner.getSource());
    return getResult();
  }
  return foldUniform(adaptor.getSource(), getType());
}

LogicalResult HintOp::verify() {
  size_t axes = std::max<size_t>(1, shapeOf(getType()).size());
  auto isPowerOfTwo = [](int32_t n) { return n > 0 && llvm::isPowerOf2_32(n); };
  for (ArrayRef<int32_t> list :
       {getContiguity(), getDivisibility(), getConstancy()})
    if (list.size() != axes || !llvm::all_of(list, isPowerOfTwo))
      return emitOpError("needs a power of two for each axis");
  return success();
}

static LogicalResult verifyAxis(Operation *op, Type tile, unsigned axis) {
  if (axis >= shapeOf(tile).size())
    return op->emitOpError() << "axis " << axis << " is not one of " << tile;
  return success();
}

static LogicalResult verifyDropsAxis(Operation *op, Type source, Type result,
                                     unsigned axis) {
  SmallVector<int64_t> shape(shapeOf(source));
  shape.erase(shape.begin() + axis);
  if (shapeOf(result) != ArrayRef(shape) || (shape.empty() && isTile(result)))
    return op->emitOpError() << "result must be " << source << " without axis "
                             << axis << ", not " << result;
  return success();
}

LogicalResult TakeOp::verify() {
  Type source = getSource().getType();
  if (failed(verifyAxis(*this, source, getAxis())))
    return failure();
  if (getIndex() >= shapeOf(source)[getAxis()])
    return emitOpError() << "index " << getIndex() << " is past the end of "
                         << source;
  return verifyDropsAxis(*this, source, getType(), getAxis());
}

LogicalResult GatherOp::verify() {
  if (getType().getElementTypeBitWidth() < 8)
    return emitOpError("elements must be at least a byte wide");
  return verifyAxis(*this, getType(), getAxis());
}

static LogicalResult verifyCombiner(Operation *op, unsigned axis) {
  auto elementsOf = [](TypeRange types) {
    return llvm::map_to_vector(types,
                               [](Type t) { return getElementTypeOrSelf(t); });
  };
  SmallVector<Type> elements = elementsOf(op->getOperandTypes());
  if (elements != elementsOf(op->getResultTypes()))
    return op->emitOpError("results must hold the types of the sources");
  SmallVector<Type> both(elements);
  llvm::append_range(both, elements);
  Block &body = op->getRegion(0).front();
  if (!llvm::equal(body.getArgumentTypes(), both))
    return op->emitOpError("region must take two scalars of each source");
  auto yield = dyn_cast<YieldOp>(body.getTerminator());
  if (!yield || !llvm::equal(yield.getOperandTypes(), elements))
    return op->emitOpError("region must yield one scalar of each source");
  for (Operation &inner : body.without_terminator())
    if (!isMemoryEffectFree(&inner) ||
        !(inner.hasTrait<OpTrait::Elementwise>() ||
          inner.hasTrait<OpTrait::ConstantLike>()) ||
        llvm::any_of(inner.getResultTypes(), isTile))
      return inner.emitError("a reduction or scan may combine its scalars "
                             "only with arithmetic");
  return verifyAxis(op, op->getOperand(0).getType(), axis);
}

LogicalResult ReduceOp::verifyRegions() {
  if (failed(verifyCombiner(*this, getAxis())))
    return failure();
  for (auto [source, result] : llvm::zip(getSources(), getResults()))
    if (failed(verifyDropsAxis(*this, source.getType(), result.getType(),
                               getAxis())))
      return failure();
  return success();
}

LogicalResult ScanOp::verifyRegions() {
  if (!llvm::equal(getOperandTypes(), getResultTypes()))
    return emitOpError("results must have the types of the sources");
  return verifyCombiner(*this, getAxis());
}

static LogicalResult verifyMessage(Operation *op, StringRef text,
                                   ValueRange values) {
  if (values.size() > abi::RecordValues)
    return op->emitOpError()
           << "shows at most " << abi::RecordValues << " values";
  size_t fields = 0;
  while (!text.empty()) {
    if (text.consume_front("{{") || text.consume_front("}}"))
      continue;
    bool isFloat = text.consume_front("{f}");
    if (isFloat || text.consume_front("{d}") || text.consume_front("{u}") ||
        text.consume_front("{x}")) {
      if (fields < values.size() &&
          isFloat != isa<FloatType>(getElementTypeOrSelf(values[fields])))
        return op->emitOpError() << "field " << fields << " cannot show "
                                 << values[fields].getType();
      ++fields;
    } else if (text.front() == '{' || text.front() == '}') {
      return op->emitOpError("text has a stray brace");
    } else {
      text = text.drop_front();
    }
  }
  if (fields != values.size())
    return op->emitOpError() << "text has " << fields << " fields for "
                             << values.size() << " values";
  auto tiles = llvm::make_filter_range(op->getOperandTypes(), isTile);
  if (!llvm::all_equal(llvm::map_range(tiles, shapeOf)))
    return op->emitOpError("tiles must have one shape");
  return success();
}

LogicalResult PrintOp::verify() {
  return verifyMessage(*this, getText(), getValues());
}

LogicalResult AssertOp::verify() {
  return verifyMessage(*this, getText(), getValues());
}
