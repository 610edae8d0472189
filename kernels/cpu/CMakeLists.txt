tandem_library(tandem_kernels_cpu SOURCES *.cpp LINKS tandem_common)

# No result depends on these flags but for contraction into FMA, which only products.cpp may use. Left to itself, GCC
# would fuse in some tile shapes and not in others.
target_compile_options(tandem_kernels_cpu PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -Wno-psabi)
set_source_files_properties(products.cpp PROPERTIES COMPILE_OPTIONS
                            "-ffp-contract=fast;$<$<CXX_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>")
set_target_properties(tandem_kernels_cpu PROPERTIES UNITY_BUILD OFF) # Its files share few headers.
