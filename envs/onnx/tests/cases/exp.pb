

Exp