#pragma once

#include <string>
#include <vector>

namespace OPGRAPH_NAMESPACE {

// The names of the operators in this build, sorted.
std::vector<std::string> Operators();

// Passes `value` through a serialized graph. Throws std::invalid_argument if the graph is bad.
double Evaluate(const std::string& serialized, double value);

}  // namespace OPGRAPH_NAMESPACE
