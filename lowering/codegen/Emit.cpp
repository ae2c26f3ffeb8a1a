//===- Emit.cpp - LLVM's half of a compilation ----------------------------===//

#include "lowering/codegen/Emit.h"

#include "lowering/codegen/Backend.h"

#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;
using symtile::Backend;
using symtile::Family;

static Backend backendOf(const symtile::Target &target, bool portable) {
  if (target.family == Family::Cpu)
    return symtile::cpuBackend(portable);
  return target.family == Family::Amdgpu ? symtile::amdgpuBackend(target.name)
                                         : symtile::nvptxBackend();
}

static Error linkLibrary(Module &module, StringRef path) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return createFileError(path, file.getError());
  auto library =
      getOwningLazyBitcodeModule(std::move(*file), module.getContext());
  if (!library)
    return createFileError(path, library.takeError());
  if ((*library)->getTargetTriple().getArch() !=
      module.getTargetTriple().getArch())
    return createStringError(path + " is the device library of another target");
  if (Linker::linkModules(module, std::move(*library), Linker::LinkOnlyNeeded))
    return createStringError("cannot link " + path);
  return Error::success();
}

/// Leaves only what a driver looks up visible, all for the same processor.
static void seal(Module &module, Function *entry) {
  for (Function &function : module) {
    if (&function != entry && !function.isDeclaration())
      function.setLinkage(Function::InternalLinkage);
    for (StringRef name : {"target-cpu", "target-features", "tune-cpu"})
      function.removeFnAttr(name);
    if (!function.isIntrinsic())
      function.setDoesNotThrow();
  }
}

/// The NVPTX back end does not fold the size that a kernel requires.
static void foldBlockSize(Module &module, unsigned threads) {
  if (Function *size = module.getFunction("llvm.nvvm.read.ptx.sreg.ntid.x"))
    for (User *call : size->users())
      call->replaceAllUsesWith(ConstantInt::get(call->getType(), threads));
}

static Error optimize(Module &module, TargetMachine &machine, bool isSimd) {
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = true;
  tuning.LoopInterleaving = false;
  tuning.LoopUnrolling = isSimd;
  // It can spend many minutes on the `cpu` target's long vectors.
  tuning.SLPVectorization = !isSimd;
  PassBuilder builder(&machine, tuning);
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager sccs;
  ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(sccs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, sccs, modules);

  // A lane's vectors are only lists of registers. Taken apart first, the many
  // elements that nothing reads, such as most offsets, cost nothing later.
  std::string pipeline = "always-inline";
  if (!isSimd)
    pipeline += ",function(dce,scalarizer,dce,early-cse)";
  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, pipeline))
    return error;
  // The text "default<O3>" would override the tuning of both vectorisers.
  passes.addPass(builder.buildPerModuleDefaultPipeline(OptimizationLevel::O3));
  passes.run(module, modules);
  return Error::success();
}

/// On AMD the device library's words of shared memory, where a kernel uses any,
/// come out of the same limit as the compiler's.
static Error checkShared(const Module &module, const symtile::Target &target,
                         unsigned dynamicBytes) {
  constexpr unsigned SharedSpace = 3;
  uint64_t own = 0;
  for (const GlobalVariable &global : module.globals())
    if (global.getAddressSpace() == SharedSpace)
      own += alignTo(
          module.getDataLayout().getTypeAllocSize(global.getValueType()), 16);
  if (target.family != Family::Amdgpu ||
      dynamicBytes + own <= target.sharedLimit)
    return Error::success();
  return createStringError("this kernel needs " + Twine(dynamicBytes) +
                           " bytes of shared memory, and " + Twine(own) +
                           " more to wait or report; " + target.name + " has " +
                           Twine(target.sharedLimit) +
                           "; use smaller tiles or fewer stages");
}

namespace {
/// The code generator's passes, with the back end's among them.
struct CodegenPasses final : legacy::PassManager {
  explicit CodegenPasses(const Backend &backend) : backend(backend) {}

  void add(Pass *pass) override {
    if (pass->getPassID() == backend.omittedPass) {
      delete pass;
      return;
    }
    if (backend.passBefore)
      if (Pass *ours = backend.passBefore(pass->getPassName()))
        PassManager::add(ours);
    PassManager::add(pass);
  }

  const Backend &backend;
};
} // namespace

static std::string generate(Module &module, TargetMachine &machine,
                            const Backend &backend, CodeGenFileType type) {
  SmallString<0> output;
  raw_svector_ostream stream(output);
  CodegenPasses passes(backend);
  machine.addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return std::string(output);
}

/// LLVM's own handler would end the process.
static void collectError(const DiagnosticInfo *diagnostic, void *errors) {
  if (diagnostic->getSeverity() != DS_Error)
    return;
  raw_string_ostream stream(*static_cast<std::string *>(errors));
  DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

Error symtile::emit(Module &module, const symtile::Target &target,
                    const Request &request, Compilation &result) {
  module.getContext().setDiagnosticHandlerCallBack(collectError, &result.error);
  Backend backend = backendOf(target, request.portable);
  Triple triple(backend.triple);
  const llvm::Target *registered =
      TargetRegistry::lookupTarget(triple, result.error);
  if (!registered)
    return createStringError(result.error);
  TargetOptions options;
  options.MCOptions.AsmVerbose =
      request.stages && target.family != Family::Nvptx;
  std::unique_ptr<TargetMachine> machine(registered->createTargetMachine(
      triple, backend.processor, backend.features, options, Reloc::PIC_,
      std::nullopt, CodeGenOptLevel::Aggressive));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());

  Function *entry =
      backend.makeEntry(*module.getFunction(result.symbol), result.threads);
  if (Error error = linkLibrary(module, request.library))
    return error;
  seal(module, entry);
  foldBlockSize(module, result.threads);
  if (Error error = optimize(module, *machine, target.waveSize == 1))
    return error;

  if (Error error = checkShared(module, target, result.sharedBytes))
    return error;

  auto fromCopy = [&](CodeGenFileType type) {
    return generate(*CloneModule(module), *machine, backend, type);
  };
  if (backend.chooseOutput)
    result.binary = backend.chooseOutput(
        *entry, result.threads, [&] { return fromCopy(backend.output); });
  if (request.stages) {
    raw_string_ostream(result.llvm) << module;
    result.assembly = fromCopy(CodeGenFileType::AssemblyFile);
  }
  if (!backend.chooseOutput)
    result.binary = generate(module, *machine, backend, backend.output);
  if (!result.error.empty())
    return createStringError(result.error);
  if (backend.output == CodeGenFileType::ObjectFile)
    return linkShared(result.binary).moveInto(result.binary);
  return Error::success();
}
