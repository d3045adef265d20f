package scaling

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go"
)

// group is the Auto Scaling group and its hooks, for terminations and for launches.
type group struct {
	api                    *autoscaling.Client
	name, hook, launchHook string
}

// describe returns nil if there is no group, as early in a first deployment.
func (g group) describe(ctx context.Context) (*Fleet, error) {
	reply, err := g.api.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{g.name}})
	if err != nil {
		return nil, fmt.Errorf("describe group %s: %w", g.name, err)
	}
	if len(reply.AutoScalingGroups) == 0 {
		return nil, nil
	}
	found := reply.AutoScalingGroups[0]
	fleet := &Fleet{Min: int(aws.ToInt32(found.MinSize)), Max: int(aws.ToInt32(found.MaxSize)), Desired: int(aws.ToInt32(found.DesiredCapacity))}
	for _, each := range found.Instances {
		fleet.Instances = append(fleet.Instances, &Instance{
			ID: aws.ToString(each.InstanceId), Type: aws.ToString(each.InstanceType), Zone: aws.ToString(each.AvailabilityZone),
			Phase: phaseOf(each.LifecycleState), Protected: aws.ToBool(each.ProtectedFromScaleIn),
			AtLaunchHook: each.LifecycleState == types.LifecycleStatePendingWait,
		})
	}
	return fleet, nil
}

func phaseOf(state types.LifecycleState) Phase {
	switch {
	case state == types.LifecycleStateInService || strings.HasPrefix(string(state), string(types.LifecycleStatePending)):
		return Active
	case state == types.LifecycleStateTerminating:
		return Leaving
	case state == types.LifecycleStateTerminatingWait:
		return Hooked
	}
	return Aside
}

func (g group) setDesired(ctx context.Context, capacity int) error {
	if _, err := g.api.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &g.name, DesiredCapacity: aws.Int32(int32(capacity)),
	}); err != nil {
		return fmt.Errorf("set the desired capacity of %s to %d: %w", g.name, capacity, err)
	}
	return nil
}

func (g group) terminate(ctx context.Context, t Termination) error {
	if _, err := g.api.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &t.Instance, ShouldDecrementDesiredCapacity: &t.Shrink,
	}); err != nil {
		return fmt.Errorf("terminate %s: %w", t.Instance, err)
	}
	return nil
}

func (g group) heartbeat(ctx context.Context, instance string) error {
	_, err := g.api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &g.name, LifecycleHookName: &g.hook, InstanceId: &instance,
	})
	return hookError("prolong", g.hook, instance, err)
}

// complete lets a terminating instance end.
func (g group) complete(ctx context.Context, instance string) error {
	return g.answer(ctx, g.hook, instance, "CONTINUE")
}

// admit puts a new instance in service.
func (g group) admit(ctx context.Context, instance string) error {
	return g.answer(ctx, g.launchHook, instance, "CONTINUE")
}

// abandon fails a new instance's launch.
func (g group) abandon(ctx context.Context, instance string) error {
	return g.answer(ctx, g.launchHook, instance, "ABANDON")
}

func (g group) answer(ctx context.Context, hook, instance, result string) error {
	_, err := g.api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &g.name, LifecycleHookName: &hook, InstanceId: &instance, LifecycleActionResult: &result,
	})
	return hookError("complete", hook, instance, err)
}

// hookError is nil if the action was over already. AWS has no code of its own for that.
func hookError(verb, hook, instance string, err error) error {
	refusal, refused := errors.AsType[smithy.APIError](err)
	if err == nil || refused && strings.Contains(refusal.ErrorMessage(), "No active Lifecycle Action") {
		return nil
	}
	return fmt.Errorf("%s hook %s for %s: %w", verb, hook, instance, err)
}
