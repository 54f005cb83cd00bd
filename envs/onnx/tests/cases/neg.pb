

Neg