//===- Plugin.cpp - What mlir-opt loads -----------------------------------===//

#include "dialect/Dialect.h"
#include "lowering/Passes.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "symtile", "1",
          [](mlir::DialectRegistry *registry) {
            registry->insert<symtile::SymtileDialect>();
            symtile::registerPipeline();
          }};
}
