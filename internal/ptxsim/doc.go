// Package ptxsim executes PTX on the CPU, warp by warp, and fails a kernel that
// a card might run correctly only by luck.
package ptxsim
