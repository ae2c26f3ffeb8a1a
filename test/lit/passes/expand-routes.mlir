// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-expand-routes))' | FileCheck %s

!buffer = !symtile.ptr<bf16, symmetric>
!routes = tensor<4x2xi32>

// CHECK-LABEL: @dispatch
// CHECK-SAME: (%[[BUFFER:.*]]: !symtile.ptr<bf16, symmetric>, %[[ROWS:.*]]: tensor<4x8xbf16>, %[[PEERS:.*]]: tensor<4x2xi32>, %[[SLOTS:.*]]: tensor<4x2xi32>,
// CHECK: %[[BAD:.*]] = arith.cmpi sge, %[[PEERS]]
// CHECK: symtile.check_peer %[[BAD]], %[[PEERS]]
// CHECK: symtile.take %[[SLOTS]][0] axis 1
// CHECK: arith.muli {{.*}} : tensor<4x1xi64>
// CHECK: symtile.take %[[PEERS]][0] axis 1
// CHECK: symtile.take %[[PEERS]][1] axis 1
// CHECK-COUNT-2: symtile.put %[[BUFFER]][%{{.*}}], %[[ROWS]] to {{.*}} {symtile.checked}
// CHECK-NEXT: return
func.func @dispatch(%buffer: !buffer, %rows: tensor<4x8xbf16>, %peers: !routes, %slots: !routes, %stride: i64) {
  symtile.dispatch %buffer, %rows to %peers[%slots] stride %stride : (!buffer, tensor<4x8xbf16>, !routes, !routes, i64) -> ()
  return
}

// Both gets come before the first addition, and the sum is in order.
// CHECK-LABEL: @combine
// CHECK: %[[A:.*]] = symtile.get
// CHECK-NEXT: %[[B:.*]] = symtile.get
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant dense<0.0
// CHECK-NEXT: %[[WIDE_A:.*]] = arith.extf %[[A]]
// CHECK-NEXT: %[[FIRST:.*]] = arith.addf %[[ZERO]], %[[WIDE_A]]
// CHECK-NEXT: %[[WIDE_B:.*]] = arith.extf %[[B]]
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[FIRST]], %[[WIDE_B]]
// CHECK-NEXT: return %[[SUM]]
func.func @combine(%buffer: !buffer, %peers: !routes, %slots: !routes, %stride: i64) -> tensor<4x8xf32> {
  %sum = symtile.combine %buffer from %peers[%slots] stride %stride : (!buffer, !routes, !routes, i64) -> tensor<4x8xf32>
  return %sum : tensor<4x8xf32>
}
