// Catch2 version 2 is a single header, whose runner is compiled here, once.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
