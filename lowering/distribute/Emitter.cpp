//===- Emitter.cpp - The state of one kernel's lowering -------------------===//

#include "lowering/distribute/Emitter.h"

#include "lowering/distribute/Lower.h"
#include "lowering/distribute/MatrixHooks.h"

using namespace mlir;
using namespace symtile;

static const Hooks &hooksOf(Family family) {
  if (family == Family::Cpu)
    return cpuHooks();
  return family == Family::Amdgpu ? amdgpuHooks() : nvptxHooks();
}

static const MatrixHooks &matrixHooksOf(Family family) {
  if (family == Family::Cpu)
    return cpuMatrixHooks();
  return family == Family::Amdgpu ? amdgpuMatrixHooks() : nvptxMatrixHooks();
}

Emitter::Emitter(func::FuncOp kernel, const Target &target, BlockShape block)
    : VectorBuilder(kernel.getLoc(), kernel), target(target),
      hooks(hooksOf(target.family)), matrixHooks(matrixHooksOf(target.family)),
      block(block), contiguity(kernel), kernel(kernel) {
  SmallVector<Type> parameters{
      LLVM::LLVMPointerType::get(getContext(), hooks.globalSpace())};
  for (Type type : kernel.getArgumentTypes())
    parameters.push_back(lowerType(type));
  function = LLVM::LLVMFuncOp::create(
      *this, kernel.getName(),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(getContext()),
                                  parameters));
  // A table of pointers is read at offsets from null.
  SmallVector<Attribute> attributes{getStringAttr("null_pointer_is_valid")};
  hooks.markKernel(function, block.threads(), attributes);
  if (auto limit = kernel->getAttrOfType<IntegerAttr>(MaxRegistersAttr);
      limit && target.family == Family::Nvptx)
    attributes.push_back(
        getStrArrayAttr({"nvvm.maxnreg", std::to_string(limit.getInt())}));
  function.setPassthroughAttr(getArrayAttr(attributes));
  setInsertionPointToStart(function.addEntryBlock(*this));
  mapping.map(kernel.getArguments(), function.getArguments().drop_front());

  threadId = i32(0);
  if (block.threads() > 1)
    threadId = mask(call("thread_id", getI32Type()), block.threads() - 1);
  kernel.walk([&](CheckPeerOp check) {
    marksLanes |= isTile(check.getBad().getType());
  });
  beginWindows(*this, kernel);
  hooks.awaitEarlierKernels(*this);
  failedSlot = stackSlot(getI1Type());
  Value failed = integer(getI1Type(), 0);
  if (kernel->hasAttr(CommunicatesAttr))
    failed = isNonzero(call("had_failed", getI32Type(), state()));
  LLVM::StoreOp::create(*this, failed, failedSlot);
}

LogicalResult Emitter::finish() {
  if (sharedBytes > target.sharedLimit) {
    function.erase();
    return kernel.emitError()
           << "this kernel needs " << sharedBytes << " bytes of shared memory; "
           << target.name << " has " << target.sharedLimit
           << "; use smaller tiles or fewer stages";
  }
  if (sharedBytes) {
    SmallVector<Attribute> attributes(function.getPassthroughAttr().getValue());
    hooks.limitWaves(*this, target.sharedLimit / sharedBytes * block.warps,
                     attributes);
    function.setPassthroughAttr(getArrayAttr(attributes));
  }
  if (target.family == Family::Cpu)
    sharedBytes += abi::CpuLibrarySharedBytes;
  NamedAttrList launch({
      {"threads", getI64IntegerAttr(block.threads())},
      {"shared_bytes", getI64IntegerAttr(sharedBytes)},
      {"communicates", getBoolAttr(kernel->hasAttr(CommunicatesAttr))},
      {"waits", getBoolAttr(waits)},
      {"tensor_maps",
       getArrayAttr(llvm::to_vector(llvm::make_first_range(tensorMaps)))},
  });
  if (isTraced())
    launch.set("sites", getArrayAttr(sites.getArrayRef()));
  function->setAttr(LaunchAttr, launch.getDictionary(getContext()));
  if (isInstrumented())
    finishChecked(*this, function);
  kernel.erase();
  return success();
}

void Emitter::define(Value original, Value lowered) {
  if (!isTile(original.getType()))
    lowered = at(lowered, 0);
  else if (!isa<VectorType>(lowered.getType()))
    lowered = join(lowered);
  mapping.map(original, lowered);
}

Type Emitter::lowerType(Type type) {
  if (isa<PointerType>(type))
    return LLVM::LLVMPointerType::get(getContext(), hooks.globalSpace());
  if (auto tile = dyn_cast<RankedTensorType>(type))
    return VectorType::get(Layout::of(tile, block).numRegisters(),
                           lowerType(tile.getElementType()));
  if (type.isBF16() || type.getIntOrFloatBitWidth() == 8)
    return getIntegerType(type.getIntOrFloatBitWidth());
  return type;
}

Value Emitter::call(StringRef name, Type result, ArrayRef<Value> arguments) {
  LLVM::LLVMFuncOp &callee = callees[name];
  std::string symbol = ("symtile_" + name).str();
  if (!callee)
    callee = kernel->getParentOfType<ModuleOp>().lookupSymbol<LLVM::LLVMFuncOp>(
        symbol);
  if (!callee) {
    InsertionGuard guard(*this);
    setInsertionPoint(function);
    callee = LLVM::LLVMFuncOp::create(
        *this, getUnknownLoc(), symbol,
        LLVM::LLVMFunctionType::get(
            result ? result : LLVM::LLVMVoidType::get(getContext()),
            llvm::to_vector(ValueRange(arguments).getTypes())));
  }
  return LLVM::CallOp::create(*this, callee, arguments).getResult();
}

Value Emitter::bytes(StringRef data) {
  LLVM::GlobalOp &global = constants[data];
  if (!global) {
    InsertionGuard guard(*this);
    setInsertionPoint(function);
    global = LLVM::GlobalOp::create(
        *this, getUnknownLoc(),
        LLVM::LLVMArrayType::get(getI8Type(), data.size()),
        /*isConstant=*/true, LLVM::Linkage::Internal,
        (kernel.getName() + "_constant" + Twine(constants.size())).str(),
        getStringAttr(data), /*alignment=*/16, hooks.globalSpace());
  }
  return LLVM::AddressOfOp::create(*this, global);
}

Value Emitter::stackSlot(Type type) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&function.front());
  return LLVM::AllocaOp::create(
      *this, LLVM::LLVMPointerType::get(getContext(), hooks.stackSpace()), type,
      i32(1), /*alignment=*/64);
}

Value Emitter::scratchSlot(unsigned use, Value value) {
  Value &slot = scratchSlots[{use, value.getType()}];
  if (!slot)
    slot = stackSlot(value.getType());
  LLVM::StoreOp::create(*this, value, slot, /*alignment=*/64);
  return slot;
}

Value Emitter::tensorMap(DenseI64ArrayAttr map) {
  Value &argument = tensorMaps[map];
  if (argument)
    return argument;
  argument = function.front().addArgument(
      LLVM::LLVMPointerType::get(getContext()), kernel.getLoc());
  function.setFunctionType(LLVM::LLVMFunctionType::get(
      LLVM::LLVMVoidType::get(getContext()),
      llvm::to_vector(function.front().getArgumentTypes())));
  SmallVector<Attribute> attributes(function.getNumArguments(),
                                    getDictionaryAttr({}));
  llvm::fill(MutableArrayRef(attributes).take_back(tensorMaps.size()),
             getDictionaryAttr(
                 {{"llvm.byval",
                   TypeAttr::get(LLVM::LLVMArrayType::get(getI8Type(), 128))},
                  {"llvm.align", getI64IntegerAttr(64)}}));
  function.setArgAttrsAttr(getArrayAttr(attributes));
  return argument;
}

Value Emitter::wave() {
  if (!waveId) {
    InsertionGuard guard(*this);
    setInsertionPointAfterValue(threadId);
    waveId =
        block.warps > 1
            ? mask(call("uniform", getI32Type(),
                        shiftRight(threadId, llvm::Log2_32(block.waveSize))),
                   block.warps - 1)
            : i32(0);
  }
  return waveId;
}

Value Emitter::advance(Value pointer, Type element, Value offset) {
  return LLVM::GEPOp::create(*this,
                             withElement(offset.getType(), pointer.getType()),
                             element, pointer, offset);
}

Value Emitter::addressOf(Value pointer) {
  return LLVM::PtrToIntOp::create(*this, getI64Type(), pointer);
}

Value Emitter::pointerTo(Value address) {
  return LLVM::IntToPtrOp::create(*this, state().getType(), address);
}

Value Emitter::threadIndex(const Layout &layout, uint32_t kept) {
  return image(threadId, layout.project(kept).threads());
}

Value Emitter::threadImage(const Layout &layout) {
  if (layout.lanes == Layout::scalar(block).lanes)
    return image(wave(), layout.warps);
  return image(threadId, layout.threads());
}

Value Emitter::isOwner(const Layout &layout) {
  uint32_t copies = layout.copyBits();
  return copies ? isZero(mask(threadId, copies)) : Value();
}

void Emitter::syncThreads() {
  if (block.threads() > 1)
    call("sync_threads", {});
}

void Emitter::beginOp(Operation *op) {
  setLoc(op->getLoc());
  opUsedShared = false;
  scratchOffset = scratchOffsetOf(op);
}

Value Emitter::useShared(unsigned size) {
  if (std::exchange(opUsedShared, true))
    syncThreads();
  reserveShared(scratchOffset + size);
  return sharedAt(i32(scratchOffset));
}

void Emitter::endSharedWrites() {
  if (arrivals.count && !scratchOffset)
    matrixHooks.publish(*this);
  syncThreads();
}

Value Emitter::sharedAt(Value offset) {
  Type pointer = LLVM::LLVMPointerType::get(getContext(), hooks.sharedSpace());
  return advance(call("shared", pointer), getI8Type(), offset);
}

void Emitter::markFailed(Value failed) {
  Value before = LLVM::LoadOp::create(*this, getI1Type(), failedSlot);
  LLVM::StoreOp::create(*this, either(before, failed), failedSlot);
}

void Emitter::exitIfAnyFailed(Value failed, bool isSameInWave) {
  Value vote = LLVM::LoadOp::create(*this, getI1Type(), failedSlot);
  if (failed)
    vote = either(vote, failed);
  if (hooks.divergesSlowly() && block.warps == 1 && !marksLanes &&
      (!failed || isSameInWave))
    syncThreads();
  else if (block.threads() > 1)
    vote = isNonzero(call("vote", getI32Type(), resize(vote, getI32Type())));
  exitIf(vote);
  // Known now, which frees its register.
  LLVM::StoreOp::create(*this, integer(getI1Type(), 0), failedSlot);
}

void Emitter::exitIf(Value condition) {
  if (arrivals.count)
    when(rarely(condition), [&] { drainWindows(*this); });
  ExitOp::create(*this, condition);
}
