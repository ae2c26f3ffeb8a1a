// RUN: %opt %s --pass-pipeline='builtin.module(symtile-lower-exits)' | FileCheck %s

// CHECK-LABEL: llvm.func @kernel
// CHECK-NEXT: llvm.cond_br %arg0 {{.*}} ^[[LEAVE:bb[0-9]+]], ^[[STAY:bb[0-9]+]]
// CHECK-NEXT: ^[[STAY]]:
// CHECK-NEXT: llvm.store
// CHECK: ^[[LEAVE]]:
// CHECK-NEXT: llvm.return
llvm.func @kernel(%failed: i1, %p: !llvm.ptr) {
  symtile.exit_if %failed
  llvm.store %failed, %p : i1, !llvm.ptr
  llvm.return
}
