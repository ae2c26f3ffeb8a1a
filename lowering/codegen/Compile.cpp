//===- Compile.cpp - MLIR's half of a compilation -------------------------===//

#include "lowering/codegen/Compile.h"

#include "dialect/Dialect.h"
#include "lowering/Passes.h"
#include "lowering/codegen/Emit.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/thread.h"

#include <future>
#include <mutex>
#include <unistd.h>

using namespace mlir;
using namespace symtile;

/// Parsing and rewriting recurse as deep as a kernel's nesting or its longest
/// chain of arithmetic. Only the pages that are touched cost anything.
static constexpr unsigned StackBytes = 512U << 20;

static std::string textOf(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream);
  stream << "\n";
  return text;
}

namespace {
class StageRecorder : public PassInstrumentation {
public:
  StageRecorder(ModuleOp module, Compilation &result)
      : module(module), result(result) {}

  void runAfterPass(Pass *pass, Operation *) override {
    if (!pass->getArgument().empty())
      result.passes.emplace_back(pass->getArgument(), textOf(module));
  }

private:
  ModuleOp module;
  Compilation &result;
};
} // namespace

static void keepFirstError(Diagnostic &diagnostic, Compilation &result) {
  if (diagnostic.getSeverity() != DiagnosticSeverity::Error ||
      !result.error.empty())
    return;
  result.error = diagnostic.str();
  diagnostic.getLocation()->walk([&](Location loc) {
    if (auto at = dyn_cast<FileLineColLoc>(loc))
      result.trace.emplace_back(at.getFilename().str(), at.getLine(),
                                at.getColumn());
    return WalkResult::advance();
  });
}

static void keepRemark(Diagnostic &diagnostic, Compilation &result) {
  if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
    return;
  auto at = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  std::tuple remark(at ? at.getFilename().str() : "", at ? at.getLine() : 0,
                    diagnostic.str());
  // Unrolling and inlining repeat a line.
  if (!llvm::is_contained(result.remarks, remark))
    result.remarks.push_back(std::move(remark));
}

static LogicalResult checkOneKernel(ModuleOp module) {
  unsigned kernels = 0;
  for (Operation &op : module) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return op.emitError("a module holds only functions");
    kernels += function.isPublic();
  }
  if (kernels == 1)
    return success();
  return module.emitError()
         << "expected one public function, the kernel; found " << kernels;
}

static void readLaunch(ModuleOp module, Compilation &result) {
  for (auto function : module.getOps<LLVM::LLVMFuncOp>())
    if (auto launch = dyn_cast_or_null<DictionaryAttr>(
            function->removeAttr(LaunchAttr))) {
      result.symbol = function.getName();
      result.threads = launch.getAs<IntegerAttr>("threads").getInt();
      result.sharedBytes = launch.getAs<IntegerAttr>("shared_bytes").getInt();
      result.communicates = launch.getAs<BoolAttr>("communicates").getValue();
      result.waits = launch.getAs<BoolAttr>("waits").getValue();
      if (auto maps = launch.getAs<ArrayAttr>("tensor_maps"))
        for (auto map : maps.getAsRange<DenseI64ArrayAttr>())
          result.tensorMaps.push_back(map.asArrayRef().vec());
      if (auto sites = launch.getAs<ArrayAttr>("sites"))
        for (auto site : sites.getAsRange<StringAttr>())
          result.sites.push_back(site.str());
    }
}

static llvm::Error run(const Request &request, Compilation &result) {
  llvm::Expected<Target> target = Target::named(request.target);
  if (!target)
    return target.takeError();
  result.waveSize = target->waveSize;

  DialectRegistry registry;
  registry.insert<SymtileDialect, arith::ArithDialect, func::FuncDialect,
                  math::MathDialect, scf::SCFDialect>();
  func::registerInlinerExtension(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  // Nobody reads that note, and a remark on a loop would print all of it.
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    keepFirstError(diagnostic, result);
    keepRemark(diagnostic, result);
  });
  auto diagnosed = [&] {
    return llvm::createStringError(result.error.empty()
                                       ? "the compiler failed with no reason"
                                       : result.error);
  };

  OwningOpRef<ModuleOp> module =
      parseSourceString<ModuleOp>(request.source, &context, "<mlir>");
  if (!module || failed(checkOneKernel(*module)))
    return diagnosed();

  PassManager passes(&context);
  buildPipeline(passes, *target);
  if (request.stages) {
    result.mlir = textOf(*module);
    passes.addInstrumentation(std::make_unique<StageRecorder>(*module, result));
  }
  PassManager lines(&context);
  // Given line tables, NVIDIA's assembler makes an unoptimised debug build.
  lines.addPass(LLVM::createDIScopeForLLVMFuncOpPass(
      {target->family == Family::Nvptx
           ? LLVM::DIEmissionKind::DebugDirectivesOnly
           : LLVM::DIEmissionKind::LineTablesOnly}));
  if (failed(passes.run(*module)) || failed(lines.run(*module)))
    return diagnosed();
  readLaunch(*module, result);

  llvm::LLVMContext llvmContext;
  llvmContext.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(*module, llvmContext, result.symbol);
  if (!translated)
    return diagnosed();
  return emit(*translated, *target, request, result);
}

/// Gets the fatal error of this thread's compilation, or nothing at its end.
static thread_local std::promise<std::optional<std::string>> *ending = nullptr;

/// LLVM ends the process if this returns, and cannot be unwound. So the thread
/// is given up, with all that it holds.
static void abandonThread(void *, const char *reason, bool) {
  if (!ending) {
    llvm::errs() << "LLVM ERROR: " << reason << "\n";
    return;
  }
  ending->set_value(reason);
  while (true)
    pause();
}

Compilation symtile::compile(const Request &request) {
  static std::once_flag once;
  std::call_once(once,
                 [] { llvm::install_fatal_error_handler(abandonThread); });

  Compilation result;
  std::promise<std::optional<std::string>> promise;
  auto fatal = promise.get_future();
  llvm::thread thread(std::optional(StackBytes),
                      [&, end = std::move(promise)]() mutable {
                        ending = &end;
                        if (llvm::Error error = run(request, result))
                          result.error = llvm::toString(std::move(error));
                        end.set_value(std::nullopt);
                      });
  if (std::optional<std::string> reason = fatal.get()) {
    thread.detach();
    result.error = "LLVM cannot compile this kernel: " + *reason;
  } else {
    thread.join();
  }
  return result;
}
