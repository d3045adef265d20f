// The reconciler function runs each minute, and does what has fallen due.
package main

import "sandbar/internal/lambdas"

func main() { lambdas.Main(lambdas.NewReconciler) }
