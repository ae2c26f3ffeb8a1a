//===- Block.cpp - What a kernel asks of its block of threads -------------===//

#include "passes/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace symtile;

static constexpr int64_t MaxThreads = 1024;
/// Far more than fit in registers; compile time is what this bounds.
static constexpr unsigned MaxElementsPerThread = 1024;

/// On the CPU a thread holds a few SIMD registers' worth of the largest tile.
static constexpr int64_t CpuElementsPerThread = 128;
/// It holds more where that lets its part of a sum fill those registers.
static constexpr int64_t CpuElementsBesideDot = 512;

void symtile::chooseCpuThreads(func::FuncOp kernel) {
  int64_t largest = 0, largestSum = 0;
  kernel.walk([&](Operation *op) {
    for (Type type : op->getResultTypes()) {
      int64_t elements = ShapedType::getNumElements(shapeOf(type));
      largest = std::max(largest, elements);
      if (isa<DotOp, MultiplyOp>(op))
        largestSum = std::max(largestSum, elements);
    }
  });
  int64_t threads = largestSum ? std::max(largestSum / CpuElementsPerThread,
                                          largest / CpuElementsBesideDot)
                               : largest / CpuElementsPerThread;
  kernel->setAttr(NumWarpsAttr,
                  Builder(kernel).getI32IntegerAttr(static_cast<int>(
                      std::clamp<int64_t>(threads, 1, MaxThreads))));
}

FailureOr<BlockShape> symtile::blockShapeOf(func::FuncOp kernel,
                                            unsigned waveSize) {
  if (!llvm::is_contained({1U, 32U, 64U}, waveSize))
    return kernel.emitError() << "no target has waves of " << waveSize;
  auto attr = kernel->getAttrOfType<IntegerAttr>(NumWarpsAttr);
  int64_t warps = attr ? attr.getInt() : 4;
  if (warps * waveSize > MaxThreads)
    return kernel.emitError()
           << "num_warps=" << warps << " asks for " << warps * waveSize
           << " threads; a block has at most " << MaxThreads;
  return BlockShape{waveSize, static_cast<unsigned>(warps)};
}

LogicalResult symtile::verifyLayouts(func::FuncOp kernel, BlockShape block) {
  auto check = [&](Operation *op) -> WalkResult {
    for (Type type : op->getResultTypes()) {
      auto tile = dyn_cast<RankedTensorType>(type);
      if (!tile)
        continue;
      if (!isa_and_nonnull<LayoutAttr>(tile.getEncoding()) ||
          !Layout::of(tile, block).covers(tile.getNumElements(), block))
        return op->emitError() << tile << " has no layout for " << block.warps
                               << " waves of " << block.waveSize;
      unsigned held = Layout::of(tile, block).numRegisters();
      if (held > MaxElementsPerThread)
        return op->emitError()
               << "this tile of " << tile.getNumElements() << " elements puts "
               << held << " in each of " << block.threads()
               << " threads, and the limit is " << MaxElementsPerThread
               << "; use a smaller tile or a larger num_warps";
    }
    return WalkResult::advance();
  };
  return failure(kernel.walk(check).wasInterrupted());
}

bool symtile::usesSharedMemory(Operation *op, BlockShape block) {
  auto layoutOf = [&](Value value) {
    return Layout::of(value.getType(), block);
  };
  // Only an element's owner goes to memory; it then tells the other holders.
  auto sharesResult = [&] {
    return !op->use_empty() && layoutOf(op->getResult(0)).copyBits() != 0;
  };
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](ConvertLayoutOp convert) {
        return layoutOf(convert.getSource()).threads() !=
               layoutOf(convert).threads();
      })
      .Case<ReduceOp, ScanOp>([&](auto fold) {
        Value source = fold.getSources().front();
        uint32_t along = axisBits(shapeOf(source.getType()), fold.getAxis());
        return llvm::any_of(layoutOf(source).warps,
                            [&](uint32_t basis) { return basis & along; });
      })
      .Case([](GatherOp) { return true; })
      .Case([&](LoadOp load) { return load.getIsVolatile() && sharesResult(); })
      .Case<AtomicOp, PollOp>([&](auto) { return sharesResult(); })
      .Default(false);
}
