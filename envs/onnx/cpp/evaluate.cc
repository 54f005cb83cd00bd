#include "evaluate.h"

#include <cmath>
#include <map>
#include <stdexcept>

#include "graph.pb.h"

namespace OPGRAPH_NAMESPACE {
namespace {

using opgraph_schema::Node;

const std::map<std::string, double (*)(const Node&, double)> kOperators = {
    {"Exp", [](const Node&, double x) { return std::exp(x); }},
    {"Neg", [](const Node&, double x) { return -x; }},
#if OPGRAPH_ML
    {"ml.Binarize", [](const Node& node, double x) { return x > node.threshold() ? 1.0 : 0.0; }},
#endif
};

}  // namespace

std::vector<std::string> Operators() {
  std::vector<std::string> names;
  for (const auto& entry : kOperators) names.push_back(entry.first);
  return names;
}

double Evaluate(const std::string& serialized, double value) {
  opgraph_schema::Graph graph;
  if (!graph.ParseFromString(serialized)) throw std::invalid_argument("not a graph");
  for (const Node& node : graph.nodes()) {
    const auto found = kOperators.find(node.op());
    if (found == kOperators.end()) throw std::invalid_argument("unknown operator " + node.op());
    value = found->second(node, value);
  }
  return value;
}

}  // namespace OPGRAPH_NAMESPACE
