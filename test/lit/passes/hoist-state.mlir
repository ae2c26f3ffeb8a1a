// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-hoist-state))' | FileCheck %s

// CHECK-LABEL: @under_a_condition
// CHECK-NEXT: symtile.rank
// CHECK-NEXT: arith.addi
// CHECK-NEXT: symtile.peer_offset
// CHECK-NEXT: scf.for
// CHECK-NEXT: scf.if
// CHECK-NEXT: arith.muli
// CHECK-NEXT: symtile.peer_offset
func.func @under_a_condition(%n: i32, %c: i1) {
  scf.for %i = %n to %n step %n : i32 {
    scf.if %c {
      %rank = symtile.rank
      %next = arith.addi %rank, %n : i32
      %fixed = symtile.peer_offset %next in !symtile.ptr<i64, symmetric> : (i32) -> i64
      %other = arith.muli %n, %n : i32
      %varying = symtile.peer_offset %i in !symtile.ptr<i64, symmetric> : (i32) -> i64
    }
  }
  return
}
