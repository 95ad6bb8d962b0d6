title: What a convolution does
about: Step a kernel over a picture by hand, and work out the size of what comes out.
steps:
  - do: [view lab, focus convolution]
    say: >
      A convolution lays a small grid of weights, the kernel, over the picture.
      It multiplies each weight by the pixel under it, and adds the products up.
    ask: Here the sum is {lab.sum}, as the pixels are equal and the weights add up to 0. Press `→` twice and `↓` twice.
    try: [lab position=15]
    see: The window now straddles the square's left edge, and the sum is {lab.sum}.
    expect: lab.sum > 30

  - say: The same nine weights are used at every position. That is why a convolution needs so few parameters.
    ask: Which of the square's four edges will show in the output? Press `enter` to fill it in.
    try: [go enter]
    see: The left edge gives {max(lab.outputs)} and the right {min(lab.outputs)}. The top and bottom give nothing.
    expect: [lab.position == 36, "max(lab.outputs) == -min(lab.outputs)", "lab.outputs[3] == 0"]

  - say: Different weights look for a different pattern. A network learns its kernels, and has hundreds.
    ask: Press `o`, then `→` to turn the kernel on its side, and `esc`.
    try: [kernel sobel-y]
    see: Now the top edge gives {lab.outputs[3]}, and the upright edges have gone.
    expect: "lab.outputs[3] > 30"

  - say: >
      A 3×3 window fits into 8 pixels in only {lab.size} places, so each layer shrinks the map.
      A ring of zeros around the picture, the padding, gives it more room.
    ask: How large is the output with a padding of 1? Type `:lab padding=1`.
    try: [lab padding=1]
    see: "{lab.size}×{lab.size}, the same as the input. The zeros make false edges along the border."
    expect: lab.size == 8

  - say: "The size is ⌊(n + 2p − k)/s⌋ + 1, for n pixels, padding p, kernel k and stride s."
    ask: What does a stride of 2 give? Work it out, then type `:lab stride=2`.
    try: [lab stride=2]
    see: "{lab.size}×{lab.size}. Networks halve their maps this way, and double their channels as they do."
    expect: lab.size == 4

  - do: [open lenet5, view inside, find conv1, focus maps, train]
    say: A real network's first layer makes {layer('conv1').channels} maps. Here they are (`↓` scrolls), while it learns to tell shapes apart.
    see: >
      It reached {percent(run().accuracy)}. Each map is one learned 5×5 kernel stepped over the image;
      `tab` shows the kernels themselves.
    expect: run().accuracy > 0.8
