// The scaler function sizes the hosts' Auto Scaling group, and drains a host before its instance ends.
package main

import "sandbar/internal/lambdas"

func main() { lambdas.Main(lambdas.NewScaler) }
