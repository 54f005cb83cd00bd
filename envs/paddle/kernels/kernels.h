#pragma once

#include <numeric>
#include <vector>

inline double dot(const std::vector<double>& left, const std::vector<double>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

inline double relu(double value) { return value > 0 ? value : 0; }
