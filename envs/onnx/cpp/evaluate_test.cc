#include "evaluate.h"

#include <cstdio>

namespace {

bool Check(const char* name, bool passed) {
  std::printf("%s: %s\n", name, passed ? "ok" : "FAILED");
  return passed;
}

}  // namespace

int main() {
  using namespace OPGRAPH_NAMESPACE;
  const std::string negation = "\n\x05\n\x03Neg";

  bool passed = Check("an empty graph changes nothing", Evaluate("", 2) == 2);
  passed &= Check("Neg negates", Evaluate(negation, 2) == -2);
  passed &= Check("the library has this build's operators", Operators().size() == 2 + OPGRAPH_ML);
  return passed ? 0 : 1;
}
