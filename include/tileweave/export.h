#pragma once

// Marks what the shared library exports. Every other symbol is private.
#define TILEWEAVE_API __attribute__((visibility("default")))
