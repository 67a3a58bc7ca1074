target_sources(memweir PRIVATE
  captures.cc
  gpu_account.cc
  libtorch.cc
  old_string.cc
  torch_hooks.cc)
