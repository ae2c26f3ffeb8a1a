//===- AmdCodeObjectTest.cpp - Matching code to a GPU ---------------------===//

#include "runtime/driver/AmdCodeObject.h"
#include "runtime/proxy/MappedTransport.h"
#include "test/runtime/Failures.h"

namespace symtile {

TEST(AmdCodeObject, ArchNamesLoseTheirFeatures) {
  EXPECT_EQ(baseAmdArch("gfx942:sramecc+:xnack-"), "gfx942");
  EXPECT_EQ(baseAmdArch("gfx90a"), "gfx90a");
}

TEST(AmdCodeObject, CodeForAnotherArchIsRefused) {
  for (const char *arch : {"gfx90a", "gfx942", "gfx1201"}) {
    CodeObject code = {"kernel", std::string(transferKernelBinary(arch))};
    if (code.binary.empty())
      GTEST_SKIP() << arch << " is not in this build";
    EXPECT_NO_THROW(checkAmdCodeObject(code, arch));
    EXPECT_TRUE(failsWith(ErrorKind::Usage, {arch, "gfx1100"},
                          [&] { checkAmdCodeObject(code, "gfx1100"); }));
  }
}

TEST(AmdCodeObject, OtherBytesAreRefused) {
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"not an AMDGPU code object"}, [] {
    checkAmdCodeObject({"kernel", ".version 8.0"}, "gfx942");
  }));
}

} // namespace symtile
