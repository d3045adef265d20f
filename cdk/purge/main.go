// Command purge deletes for good what a destroyed deployment kept: its secrets,
// bucket and table. Its argument must repeat the name in cdk.json.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"sandbar/cdk/config"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "purge:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	set, err := config.Load("cdk.json")
	if err != nil {
		return err
	}
	if len(args) != 1 || args[0] != set.Name {
		return fmt.Errorf("nothing deleted: DELETE_DATA must be the deployment's name, %s", set.Name)
	}
	if len(set.Placeholders()) > 0 {
		return errors.New("nothing deleted: cdk.json has placeholder settings")
	}
	cloud, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(set.Region))
	if err != nil {
		return fmt.Errorf("read AWS settings: %w", err)
	}
	// Another account may have a table of the same name.
	caller, err := sts.NewFromConfig(cloud).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return fmt.Errorf("identify the AWS credentials: %w", err)
	}
	if account := aws.ToString(caller.Account); account != set.Account {
		return fmt.Errorf("nothing deleted: the settings name account %s, but the AWS credentials are for %s", set.Account, account)
	}
	if err := newPurge(set, cloud).run(ctx); err != nil {
		return err
	}
	fmt.Printf("Deleted the table %s, the bucket %s and the secrets below %s/.\n", set.TableName(), set.BucketName(), set.Name)
	return nil
}

func newPurge(set config.Settings, cloud aws.Config) purge {
	return purge{set, sqs.NewFromConfig(cloud), secretsmanager.NewFromConfig(cloud), s3.NewFromConfig(cloud), dynamodb.NewFromConfig(cloud)}
}
