// Compiles the pipeline ahead of time, into blur_twice.o and blur_twice.h. It knows nothing of
// Memweir.
#include <Halide.h>

namespace {

using Halide::Func;
using Halide::Var;

// The mean of three by three pixels. The threads each allocate a strip of the horizontal pass.
Func Blur(const Func& input) {
  const Var x("x");
  const Var y("y");
  const Var strip("strip");
  Func across;
  Func down;
  across(x, y) = (input(x, y) + input(x + 1, y) + input(x + 2, y)) / 3;
  down(x, y) = (across(x, y) + across(x, y + 1) + across(x, y + 2)) / 3;
  down.compute_root().split(y, strip, y, 32).parallel(strip).vectorize(x, 16);
  across.compute_at(down, strip).vectorize(x, 16);
  return down;
}

}  // namespace

int main() {
  const Halide::ImageParam image(Halide::UInt(16), 2, "image");
  Blur(Blur(image)).compile_to_file("blur_twice", {image}, "blur_twice");
}
