#include <string>

#include "kernels.h"

int main(int argc, char** argv) {
  const std::string kernel = argc > 1 ? argv[1] : "";
  if (kernel == "dot") return dot({1, 2, 3}, {4, 5, 6}) == 32 ? 0 : 1;
  if (kernel == "relu") return relu(-2) == 0 && relu(2) == 2 ? 0 : 1;
  return 2;
}
