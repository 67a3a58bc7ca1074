target_sources(memweir_python PRIVATE executable.cc)
