#include "all.hip"
